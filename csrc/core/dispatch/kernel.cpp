#include "core/dispatch/kernel.h"

#include "core/base/text.h"
#include "core/keys/keys.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

std::string to_string(const Origin& origin) {
  const std::string place = concat(origin.file, ":", origin.line);
  return origin.module == origin.file ? place : concat(origin.module, " (", place, ")");
}

std::string describe_slot(const Kernel& kernel) {
  if (kernel.role == Kernel::Role::Modes) return "the active modes";
  if (kernel.role == Kernel::Role::Wrappers) return "the wrapper types";
  if (kernel.key == 0) return "the default kernel";
  const std::string key = in_quotes(info_of(kernel.key).name);
  if (kernel.role == Kernel::Role::Fallback) {
    return concat("the ", key, " fallback for ",
                  kernel.target.empty() ? "every op" : concat(kernel.target, "::*"));
  }
  if (kernel.backend == 0) return concat("the ", key, " kernel");
  return concat("the ", key, " kernel for ", in_quotes(info_of(kernel.backend).name));
}

const Entry* entry_for(const Kernel& kernel, std::string_view signature) noexcept {
  for (const Entry* entry : {&kernel.entries.plain, &kernel.entries.declining}) {
    if (entry->boxed != nullptr && (entry->signature == nullptr || entry->signature == signature))
      return entry;
  }
  return nullptr;
}

std::shared_ptr<Kernel> make_kernel(std::string op, const Entries& entries, Word key,
                                    const KernelOptions& options, Origin origin) {
  auto kernel = std::make_shared<Kernel>();
  kernel->key = key;
  kernel->backend = options.backend ? word_of(*options.backend) : 0;
  kernel->target = std::move(op);
  kernel->origin = std::move(origin);
  kernel->may_override = options.override;
  kernel->releases_gil = options.release_gil;
  kernel->entries = entries;
  return kernel;
}

std::shared_ptr<Kernel> make_fallback(std::string_view name_space, const Entries& entries, Key key,
                                      bool may_override, Origin origin) {
  auto kernel = make_kernel(std::string(name_space), entries, word_of(key),
                            {.override = may_override}, std::move(origin));
  kernel->role = Kernel::Role::Fallback;
  return kernel;
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
