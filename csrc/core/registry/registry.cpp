#include "core/registry/registry.h"

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "core/base/lock.h"
#include "core/base/single_instance.h"
#include "core/base/text.h"
#include "core/dispatch/dispatch_table.h"
#include "core/dispatch/hazards.h"
#include "core/dispatch/shortcuts.h"
#include "core/keys/keys.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

using Role = Kernel::Role;

struct Registry {
  /// Never destroyed, so that exit is safe while other threads call.
  static Registry& get() {
    static Registry& registry = *new Registry;
    return registry;
  }

  const Kernels& fallbacks_of(std::string_view name_space) const {
    const auto found = fallbacks.find(name_space);
    return found != fallbacks.end() ? found->second : none;
  }

  NameMap<OpPtr> named;
  std::unordered_set<OpImpl*> live;  // also those that have lost their name but are still held
  NameMap<Kernels> waiting;          // for their op to be defined
  NameMap<Kernels> fallbacks;        // by namespace
  std::vector<std::string> failed_libraries;
  const Kernels none = {};
};

bool same_type(const Type& a, const Type& b) { return to_string(a) == to_string(b); }

bool can_take_over(const OpImpl& op, const OpImpl& old, const Kernel& kernel) {
  const auto same = [](const Argument& a, const Argument& b) {
    return a.name == b.name && a.kwarg_only == b.kwarg_only && same_type(a.type, b.type);
  };
  return std::equal(op.schema.arguments.begin(), op.schema.arguments.end(),
                    old.schema.arguments.begin(), old.schema.arguments.end(), same) &&
         entry_for(kernel, op.signature) != nullptr;
}

void check_slot(const Kernel& kernel) {
  const bool is_layer = (kernel.key & kLayerMask) != 0;
  if ((kernel.backend & kLayerMask) != 0) {
    throw RegistrationError(concat(kernel.target, ": backend= takes a backend, but ",
                                   in_quotes(info_of(kernel.backend).name), " is a layer"));
  }
  if (kernel.backend != 0 && !is_layer)
    throw RegistrationError(concat(kernel.target, ": backend= is only for a layer's kernel"));
  if (kernel.role == Role::Fallback && kernel.target.empty() && !is_layer) {
    throw RegistrationError(concat("a fallback for the backend ",
                                   in_quotes(info_of(kernel.key).name),
                                   " needs a namespace: only a layer's can serve every op"));
  }
  if (kernel.role == Role::Fallback && kernel.target.find_first_of(":. ") != std::string::npos) {
    throw RegistrationError(concat(in_quotes(kernel.target), " is not a namespace: give only ",
                                   "the part of an op's name before '::'"));
  }
}

void check_fit(const OpImpl& op, const Kernel& kernel) {
  if (op.is_removed)
    throw RegistrationError(concat(op.name, " was removed, and takes no more kernels"));
  if (entry_for(kernel, op.signature) != nullptr) return;
  const Entry& given =
      kernel.entries.plain.boxed != nullptr ? kernel.entries.plain : kernel.entries.declining;
  throw RegistrationError(concat(describe_slot(kernel), " from ", to_string(kernel.origin), " is ",
                                 describe_signature(given.signature), ", but ",
                                 to_string(op.schema), " needs ",
                                 describe_signature(op.signature)));
}

void check_owner(const Kernels& history, const Kernel& kernel) {
  const auto held = std::find_if(history.rbegin(), history.rend(),
                                 [&](const auto& other) { return same_slot(*other, kernel); });
  if (held == history.rend() || kernel.may_override) return;
  if ((*held)->origin.module == kernel.origin.module) return;
  throw RegistrationError(
      concat(describe_slot(kernel), kernel.role == Role::Fallback ? "" : " of " + kernel.target,
             " belongs to ", to_string((*held)->origin), ", so ", to_string(kernel.origin),
             " cannot register another. Pass override=True to put one on top."));
}

/// One change to the registry, under its lock. Unless it is published, it is undone.
class Transaction {
 public:
  Transaction() = default;
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  ~Transaction() {
    for (auto undo = undo_.rbegin(); undo != undo_.rend(); ++undo) (*undo)();
    lock_.unlock();
    retire_tables(std::move(replaced_));
  }

  void define(const Definition& definition) {
    OpImpl& op = *definition.op;
    const auto [entry, is_new] = registry_.named.try_emplace(op.name);
    const OpPtr old = dropped_ops_.emplace_back(entry->second);
    entry->second = definition.op;
    registry_.live.insert(&op);
    undo_.emplace_back([this, &op, old = old.get()] {
      registry_.live.erase(&op);
      if (old != nullptr) registry_.named[op.name] = OpPtr::share(old);
      if (old == nullptr) registry_.named.erase(op.name);
    });
    if (!is_new && (definition.redefinition == Redefinition::Refuse ||
                    old->origin.module != op.origin.module)) {
      throw RegistrationError(concat(op.name, " is already defined by ", to_string(old->origin),
                                     ", so ", to_string(op.origin), " cannot define it"));
    }
    changed_.insert(&op);
    if (definition.body) attach(op, definition.body);
    if (!is_new && definition.redefinition == Redefinition::TakeOverKernels) take_over(op, *old);
    attach_waiting(op);
  }

  void add(const Addition& addition) {
    const std::shared_ptr<Kernel>& kernel = addition.kernel;
    check_slot(*kernel);
    if (kernel->role == Role::Fallback) {
      check_owner(registry_.fallbacks_of(kernel->target), *kernel);
      append(registry_.fallbacks[kernel->target], kernel);
      change_ops_of(kernel->target);
    } else if (OpImpl* const op = addition.op ? addition.op.get() : find(kernel->target)) {
      check_owner(op->kernels, *kernel);
      attach(*op, kernel);
    } else {
      check_owner(registry_.waiting[kernel->target], *kernel);
      append(registry_.waiting[kernel->target], kernel);
    }
  }

  void remove(Kernel& kernel) {
    if (kernel.role == Role::Fallback) {
      if (erase(registry_.fallbacks[kernel.target], kernel)) change_ops_of(kernel.target);
    }
    for (OpImpl* const op : std::exchange(kernel.ops, {})) {
      erase(op->kernels, kernel);
      changed_.insert(op);
    }
  }

  void remove(OpImpl& op) {
    if (op.is_removed) return;
    detach(op);
    changed_.insert(&op);
    if (find(op.name) != &op) return;
    const auto entry = registry_.named.find(op.name);
    dropped_ops_.push_back(std::move(entry->second));
    registry_.named.erase(entry);
  }

  /// Takes the op out of everything but `named`.
  void detach(OpImpl& op) {
    op.is_removed = true;
    registry_.live.erase(&op);
    for (const auto& kernel : op.kernels) std::erase(kernel->ops, &op);
    dropped_kernels_ = std::exchange(op.kernels, {});
  }

  void change_ops_with(const Kernel& kernel) {
    changed_.insert(kernel.ops.begin(), kernel.ops.end());
  }

  OpImpl* find(std::string_view name) const {
    const auto found = registry_.named.find(name);
    return found != registry_.named.end() ? found->second.get() : nullptr;
  }

  /// Gives every changed op its new table. All are built before the first is seen.
  void publish() {
    std::vector<std::unique_ptr<OwnedTable>> tables;
    tables.reserve(changed_.size());
    replaced_.reserve(changed_.size());
    for (const OpImpl* op : changed_) {
      tables.push_back(op->is_removed ? build_removed_table()
                                      : build_table(op->signature, op->kernels,
                                                    registry_.fallbacks_of(op->name_space()),
                                                    registry_.fallbacks_of("")));
    }
    auto table = tables.begin();
    for (OpImpl* op : changed_) {
      close_shortcuts(op->shortcuts);
      if (const Table* old = op->table.exchange((table++)->release()))
        replaced_.emplace_back(const_cast<OwnedTable*>(&owned(*old)));
      open_shortcuts(*op);
    }
    undo_.clear();
  }

 private:
  void append(Kernels& history, const std::shared_ptr<Kernel>& kernel) {
    history.push_back(kernel);
    undo_.emplace_back([&history] { history.pop_back(); });
  }

  bool erase(Kernels& history, const Kernel& kernel) {
    const auto found = std::find_if(history.begin(), history.end(),
                                    [&](const auto& each) { return each.get() == &kernel; });
    if (found == history.end()) return false;
    dropped_kernels_.push_back(std::move(*found));
    history.erase(found);
    return true;
  }

  void attach(OpImpl& op, const std::shared_ptr<Kernel>& kernel) {
    check_fit(op, *kernel);
    append(op.kernels, kernel);
    kernel->ops.push_back(&op);
    undo_.emplace_back([attached = kernel.get()] { attached->ops.pop_back(); });
    changed_.insert(&op);
  }

  void take_over(OpImpl& op, const OpImpl& old) {
    for (const auto& kernel : old.kernels) {
      if (kernel->role == Role::Body || !can_take_over(op, old, *kernel)) continue;
      kernel->shared = true;
      attach(op, kernel);
    }
  }

  void attach_waiting(OpImpl& op) {
    const auto found = registry_.waiting.find(op.name);
    if (found == registry_.waiting.end()) return;
    for (const auto& kernel : found->second) {
      check_owner(op.kernels, *kernel);
      attach(op, kernel);
    }
    undo_.emplace_back(
        [this, &op, kernels = found->second] { registry_.waiting[op.name] = kernels; });
    registry_.waiting.erase(found);
  }

  void change_ops_of(std::string_view name_space) {
    for (OpImpl* const op : registry_.live) {
      if (name_space.empty() || op->name_space() == name_space) changed_.insert(op);
    }
  }

  // These outlive the lock, because releasing a kernel can run any code.
  Kernels dropped_kernels_;
  std::vector<OpPtr> dropped_ops_;
  std::vector<std::unique_ptr<OwnedTable>> replaced_;

  std::unique_lock<std::mutex> lock_{registry_mutex()};
  Registry& registry_ = Registry::get();
  std::unordered_set<OpImpl*> changed_;
  std::vector<std::function<void()>> undo_;
};

}  // namespace

void commit(const Batch& batch) {
  require_first_copy();
  Transaction transaction;
  for (const Definition& definition : batch.definitions) transaction.define(definition);
  for (const Addition& addition : batch.additions) transaction.add(addition);
  transaction.publish();
}

Kernels kernels_left_behind(const Definition& definition) {
  const OpImpl& op = *definition.op;
  Kernels left;
  const Transaction transaction;
  const OpImpl* const old = transaction.find(op.name);
  if (old == nullptr || old->origin.module != op.origin.module) return left;
  for (const auto& kernel : old->kernels) {
    if (kernel->role != Role::Body && !can_take_over(op, *old, *kernel)) left.push_back(kernel);
  }
  return left;
}

Kernels kernels_of(const OpImpl& op) {
  const std::lock_guard lock(registry_mutex());
  return op.kernels;
}

void set_python_entry(Kernel& kernel, void* callable) {
  Transaction transaction;
  kernel.python = callable;
  transaction.change_ops_with(kernel);
  transaction.publish();
}

void remove_kernel(Kernel& kernel) {
  Transaction transaction;
  transaction.remove(kernel);
  transaction.publish();
}

void remove_op(OpImpl& op) {
  Transaction transaction;
  transaction.remove(op);
  transaction.publish();
}

OpImpl::~OpImpl() {
  Transaction().detach(*this);
  // No call holds this table, for a call holds the op.
  if (const Table* last = table.load()) delete &owned(*last);
}

OpPtr find_op(std::string_view name) {
  const std::lock_guard lock(registry_mutex());
  const NameMap<OpPtr>& named = Registry::get().named;
  const auto found = named.find(name);
  return found != named.end() ? found->second : OpPtr();
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  {
    const std::lock_guard lock(registry_mutex());
    for (const auto& entry : Registry::get().named) names.push_back(entry.first);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::size_t op_count() {
  const std::lock_guard lock(registry_mutex());
  return Registry::get().named.size();
}

std::string no_such_op(std::string_view name) {
  const std::vector<std::string> names = op_names();
  std::string message =
      concat("no op is named ", in_quotes(name), ".", suggest(name, {names.begin(), names.end()}));
  const std::lock_guard lock(registry_mutex());
  for (const std::string& reason : Registry::get().failed_libraries) message += "\n" + reason;
  return message;
}

void note_failed_library(std::string reason) {
  const std::lock_guard lock(registry_mutex());
  Registry::get().failed_libraries.push_back(std::move(reason));
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
