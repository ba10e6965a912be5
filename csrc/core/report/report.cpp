#include "core/report/report.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/dispatch/boxed_check.h"
#include "core/dispatch/dispatch_table.h"
#include "core/keys/keys.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

std::string key_name(Word word) { return in_quotes(info_of(word).name); }

template <class Predicate>
const Inspected* find_argument(const CallReport& call, Predicate wanted) {
  const auto found = std::find_if(call.arguments.begin(), call.arguments.end(),
                                  [&](const Inspected& each) { return wanted(each.keys); });
  return found != call.arguments.end() ? &*found : nullptr;
}

const Inspected* carrier_of(const CallReport& call, Word backend) {
  return find_argument(call, [&](Word keys) { return (keys & kBackendMask) == backend; });
}

std::string keys_with_kernels(const Table& table) {
  std::vector<std::string> names;
  for (const auto& kernel : owned(table).kernels) {
    const bool serves_every_op = kernel->target.empty();
    if (serves_every_op) continue;
    std::string name = kernel->key == 0 ? "default" : info_of(kernel->key).name;
    if (names.empty() || names.back() != name) names.push_back(std::move(name));
  }
  return names.empty() ? "It has no kernels."
                       : concat("It has kernels for: ", join_some(names), ".");
}

void list_arrays(const Value& value, const std::string& name, std::vector<Inspected>& arrays) {
  if (value.is_tensor()) arrays.push_back({name, type_name(value), keys_in_value(value)});
  if (value.kind() != Value::Kind::List) return;
  for (std::size_t i = 0; i < value.list().size(); ++i)
    list_arrays(value.list()[i], concat(name, "[", i, "]"), arrays);
}

}  // namespace

/// Keeps a message short however many arguments or kernels there are.
std::string join_some(std::vector<std::string> parts, std::string_view separator) {
  constexpr std::size_t kMaxShown = 12;
  if (parts.size() > kMaxShown) {
    parts[kMaxShown] = concat("and ", parts.size() - kMaxShown, " more");
    parts.resize(kMaxShown + 1);
  }
  return join(parts, separator);
}

std::vector<const Step*> steps_of(const Chain& chain) {
  std::vector<const Step*> steps;
  walk(chain, chain.first(), [&](const Step& step) {
    steps.push_back(&step);
    return false;
  });
  return steps;
}

std::string describe(const Inspected& argument) {
  return concat("argument '", argument.name, "', a ", argument.type);
}

std::string backend_source(const CallReport& call) {
  const Word backend = call.chain.backend();
  const Inspected* argument = carrier_of(call, backend);
  if (argument == nullptr && included_backend(thread_state()) != backend)
    argument = carrier_of(call, kNumpyScalar);
  return argument != nullptr ? describe(*argument) : "an include guard";
}

std::string why_no_backend(const CallReport& call) {
  if (const Inspected* wrapper = find_argument(call, [](Word keys) { return keys & kWrapper; }))
    return concat(describe(*wrapper), ", is a wrapper");
  if (const Inspected* array = find_argument(call, [](Word keys) { return keys & kUndeclared; })) {
    return concat(describe(*array), ", is an undeclared array: no backend claims its class. ",
                  "Declare it with fd.backend(name, types=...), or convert it");
  }
  Word all = 0;
  for (const Inspected& argument : call.arguments) all = merge(all, argument.keys);
  if ((all & kTie) == 0)
    return "no argument or guard gives one (fd.backend(name, types=...) gives a class one)";
  const Word first = all & kBackendMask;
  const int priority = info_of(first).priority;
  const Inspected* const rival = find_argument(call, [&](Word keys) {
    const Word backend = keys & kBackendMask;
    if (backend == first) return (keys & kTie) != 0;
    return backend != 0 && backend != kNumpyScalar && info_of(backend).priority == priority;
  });
  const Word second = rival->keys & kBackendMask;
  if (second == first) return concat(describe(*rival), ", holds backends that share a priority");
  return concat(key_name(first), " (from ", describe(*carrier_of(call, first)), ") and ",
                key_name(second), " (from ", describe(*rival), ") share the top priority");
}

std::string argument_types(const CallReport& call) {
  std::vector<std::string> types;
  types.reserve(call.arguments.size());
  for (const Inspected& each : call.arguments) types.push_back(each.name + ": " + each.type);

  return join_some(types);
}

Handler handler_of(const Kernel& kernel) {
  return {describe_slot(kernel), concat(" at ", kernel.origin.file, ":", kernel.origin.line), ""};
}

std::string no_kernel_message(const CallReport& call) {
  const Chain& chain = call.chain;
  const std::string& name = call.op.name;
  if (owned(chain.table()).op_is_removed)
    return concat(name, " was removed, and can no longer be called");

  std::vector<std::string> declined;
  bool backend_declined = false;
  for (const Step* step : steps_of(chain)) {
    for (const Handler& handler : call.handlers_of(*step->kernel))
      declined.push_back(handler.name +
                         (handler.refusal.empty() ? "" : " (" + handler.refusal + ")"));
    backend_declined = backend_declined || (step->gate == 0 && step->backend != 0);
  }
  std::string text = name;
  if (chain.backend() == 0) {
    text += concat(" has no kernel for this call, which has no backend: ", why_no_backend(call));
  } else {
    text += concat(" has no kernel ", backend_declined ? "that takes this call on" : "for",
                   " backend ", key_name(chain.backend()), " (from ", backend_source(call), ")");
  }
  text += ".\n";
  if (!call.arguments.empty()) text += concat("Arguments: ", argument_types(call), ".\n");
  if (!declined.empty()) text += concat("Declined: ", join_some(declined), ".\n");
  const std::string slot =
      chain.backend() == 0 || backend_declined ? "default" : info_of(chain.backend()).name;
  const std::string variable = call.op.schema.name.substr(call.op.name_space().size() + 2);
  text += keys_with_kernels(chain.table());
  if (slot == "default" && chain.table().default_step->kernel != nullptr)
    return concat(text, " See ", variable, ".explain(...).");
  return concat(text, " Add one with @", variable, ".register(\"", slot, "\"), or see ", variable,
                ".explain(...).");
}

void throw_no_kernel(const OpImpl& op, const Chain chain, const Stack& stack) {
  CallReport call{op, chain};
  for (std::size_t i = 0; i < stack.size(); ++i) {
    if (op.argument_slots[i].has_keys)
      list_arrays(stack[i], op.schema.arguments[i].name, call.arguments);
  }
  throw DispatchError(no_kernel_message(call));
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
