#include "core/dispatch/dispatch_table.h"

#include <algorithm>
#include <bit>

#include "core/dispatch/op_impl.h"
#include "core/dispatch/python_hooks.h"
#include "core/dispatch/writing_step.h"
#include "core/keys/keys.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

using Role = Kernel::Role;

enum class Stage : std::uint8_t { Modes, Layers, Wrappers, Backends, Default };

Stage stage_of(const Kernel& kernel) noexcept {
  if (kernel.role == Role::Modes) return Stage::Modes;
  if (kernel.role == Role::Wrappers) return Stage::Wrappers;
  if (kernel.key == 0) return Stage::Default;
  return (kernel.key & kLayerMask) != 0 ? Stage::Layers : Stage::Backends;
}

/// Within one key, the narrowest registration comes first.
int breadth_of(const Kernel& kernel) noexcept {
  if (kernel.role == Role::Fallback) return kernel.target.empty() ? 3 : 2;
  return kernel.backend == 0 ? 1 : 0;
}

/// The order of the chain.
bool precedes(const std::shared_ptr<Kernel>& a, const std::shared_ptr<Kernel>& b) noexcept {
  const Stage stage = stage_of(*a);
  if (stage != stage_of(*b)) return stage < stage_of(*b);
  if (a->key != b->key)
    return stage == Stage::Layers ? runs_before(a->key, b->key) : a->key < b->key;
  return std::pair(breadth_of(*a), a->backend) < std::pair(breadth_of(*b), b->backend);
}

/// Modes and wrappers are steps of every table, gated by their marks. Only Python sets those.
template <Role kRole, Word kMark>
const std::shared_ptr<Kernel>& hook_kernel() {
  static const std::shared_ptr<Kernel>& kernel = *[] {
    auto* made = new std::shared_ptr<Kernel>(std::make_shared<Kernel>());
    (*made)->role = kRole;
    (*made)->key = kMark;
    (*made)->is_python = true;
    (*made)->entries.plain.boxed = [](const Op& op, Stack& stack, const Step& step, Word backend) {
      return python_hooks.load()->run_step(op, stack, step, backend);
    };
    return made;
  }();
  return kernel;
}

/// Stands in for a kernel that releases the GIL. Its step has no typed entry, so that every kind of
/// call comes through here and no other kernel pays for a test.
bool run_releasing_gil(const Op& op, Stack& stack, const Step& step, Word backend) {
  const Entry& entry = *entry_for(*step.kernel, impl_of(op).signature);
  Step real = step;
  real.typed = entry.typed;
  real.boxed = entry.boxed;
  const PythonHooks* const hooks = python_hooks.load();
  return (hooks != nullptr ? hooks->run_without_gil : real.boxed)(op, stack, real, backend);
}

/// Ends the chain, and fills in the links and indices from the last step to the first.
void link(OwnedTable& table) {
  std::vector<Step>& steps = table.step_storage;
  steps.emplace_back();
  table.default_step = &steps.back();
  std::vector<const Step*>& by_backend = table.backend_storage;
  for (std::size_t index = steps.size() - 1; index-- > 0;) {
    Step& step = steps[index];
    const Step& following = steps[index + 1];
    if (step.gate != 0) {
      step.next = following.gate != 0 ? &following : nullptr;
      table.gates |= step.gate;
      table.by_gate[static_cast<std::size_t>(std::countr_zero(step.gate))] = &step;
    } else if (step.backend != 0) {
      if (by_backend.empty()) by_backend.assign(step.backend + 1, table.default_step);
      step.next = std::exchange(by_backend[step.backend], &step);
    } else {
      step.next = std::exchange(table.default_step, &step);
    }
  }
  // So that plain_first finds the default kernel too, for the first few backends.
  constexpr std::size_t kCommonBackends = 16;
  if (by_backend.size() < kCommonBackends) by_backend.resize(kCommonBackends, table.default_step);
  table.by_backend = by_backend.data();
  table.backend_count = by_backend.size();
}

}  // namespace

Step make_step(const Kernel& kernel, std::string_view signature) {
  const Entry& entry = *entry_for(kernel, signature);
  const Stage stage = stage_of(kernel);
  const bool turns_off = stage == Stage::Layers && !info_of(kernel.key).reentrant;
  return {.typed = kernel.releases_gil ? nullptr : entry.typed,
          .python = kernel.role == Role::Body ? nullptr : kernel.python,
          .body = kernel.role == Role::Body ? kernel.python : nullptr,
          .gate = stage < Stage::Backends ? kernel.key : 0,
          .turns_off = turns_off ? kernel.key : 0,
          .backend = stage == Stage::Backends ? kernel.key : kernel.backend,
          .boxed = kernel.releases_gil ? run_releasing_gil : entry.boxed,
          .kernel = &kernel};
}

std::unique_ptr<OwnedTable> build_table(const OpImpl& op, const History& of_namespace,
                                        const History& of_every_op) {
  auto table = std::make_unique<OwnedTable>();
  Kernels& kernels = table->kernels;
  constexpr std::size_t kUsualSteps = 8;
  kernels.reserve(kUsualSteps);
  kernels.push_back(hook_kernel<Role::Modes, kModes>());
  kernels.push_back(hook_kernel<Role::Wrappers, kWrapper>());
  for (const History* history : {&op.kernels, &of_namespace, &of_every_op})
    history->append_newest_to(kernels);
  std::sort(kernels.begin(), kernels.end(), precedes);
  table->step_storage.reserve(kernels.size() + 1);
  // Only Python's arrays need to hear of writes, so a program without Python keeps its typed steps.
  const bool reports_writes = python_hooks.load() != nullptr &&
                              std::ranges::any_of(op.schema.arguments, &Argument::is_write);
  for (const auto& kernel : kernels) {
    Step& step = table->step_storage.emplace_back(make_step(*kernel, op.signature));
    if (!reports_writes || kernel->is_python) continue;
    step.typed = nullptr;
    step.boxed = run_writing;
  }
  link(*table);
  return table;
}

std::unique_ptr<OwnedTable> build_removed_table() {
  auto table = std::make_unique<OwnedTable>();
  table->op_is_removed = true;
  link(*table);
  return table;
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
