// One registration: a function, the slot that it fills and where it came from.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fastdispatch/registration.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

class OpImpl;

struct Origin {
  std::string module;  // the owner: a Python module, a kernel library or a C++ source file
  std::string file;
  int line = 0;
};

/// Such as "demo.ops (demo/ops.py:12)".
FASTDISPATCH_API std::string to_string(const Origin& origin);

struct FASTDISPATCH_VISIBLE Kernel {
  enum class Role : std::uint8_t { Kernel, Body, Fallback, Modes, Wrappers };

  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  bool is_hook() const noexcept { return role == Role::Modes || role == Role::Wrappers; }

  Role role = Role::Kernel;
  Word key = 0;        // a layer's bit, a backend's index, or 0 for the default kernel
  Word backend = 0;    // that a layer's kernel is limited to
  std::string target;  // the op's name; for a fallback the namespace, or nothing for every op
  Origin origin;
  bool may_override = false;
  bool releases_gil = false;
  bool is_python = false;
  Entries entries;
  void* python = nullptr;  // see Step::python and Step::body
  // Identifies the Python code that registered it, or is null. Only such code is ever run again.
  const void* code = nullptr;

  // Guarded by the registry's lock.
  std::uint64_t serial = 0;   // greater for a later registration, and 0 for a body
  std::vector<OpImpl*> ops;   // that hold it
  bool is_shared = false;     // whether another op, or a table of one, may hold it too
  bool is_permanent = false;  // whether its Registration is gone
};

using Kernels = std::vector<std::shared_ptr<Kernel>>;

inline bool same_slot(const Kernel& a, const Kernel& b) noexcept {
  return a.key == b.key && a.backend == b.backend;
}

/// Such as "the 'numpy' kernel" or "the 'demo.logged' fallback for every op".
FASTDISPATCH_API std::string describe_slot(const Kernel& kernel);

/// The entry that fits a signature, or null.
const Entry* entry_for(const Kernel& kernel, std::string_view signature) noexcept;

std::shared_ptr<Kernel> make_kernel(std::string op, const Entries& entries, Word key,
                                    const KernelOptions& options, Origin origin);
std::shared_ptr<Kernel> make_fallback(std::string_view name_space, const Entries& entries, Key key,
                                      bool may_override, Origin origin);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
