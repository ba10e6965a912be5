#include "python/call_report.h"

#include "core/report.h"
#include "core/text.h"
#include "fastdispatch/errors.h"
#include "python/inspected.h"

namespace fastdispatch::python {
namespace {

detail::CallReport report_of(const OpObject& op, const detail::Chain& chain,
                             PyObject* const* arguments) {
  detail::CallReport report{*op.impl, chain};
  for (const Parameter& parameter : op.parameters->list) {
    const std::string name = printable(parameter.name.get());
    for_each_inspected(*arguments++, *parameter.type, [&](PyObject* object, Py_ssize_t index) {
      report.arguments.push_back({index < 0 ? name : detail::concat(name, "[", index, "]"),
                                  type_name_of(object), own_keys_of(object)});
    });
  }
  return report;
}

}  // namespace

void throw_no_kernel(const OpObject& op, detail::Chain chain, PyObject* const* arguments) {
  throw DispatchError(detail::no_kernel_message(report_of(op, chain, arguments)));
}

}  // namespace fastdispatch::python
