#include "python/arrays/python_tensor.h"

#include <array>
#include <mutex>
#include <new>

#include "python/arrays/foreign_view.h"
#include "python/arrays/numpy_view.h"
#include "python/arrays/torch_tensor.h"
#include "python/guards/call_stack.h"

namespace fastdispatch::python {
namespace {

class PythonTensor final : public detail::TensorImpl {
 public:
  PythonTensor(PyObject* object, Word keys, Traits traits) noexcept
      : TensorImpl(keys, Py_NewRef(object)) {
    // This is so cheap that doing it now beats checking for the GIL later.
    if ((traits & kNumpyArray) != 0 && is_declared() &&
        view_numpy_array(object, view_) == nullptr) {
      clear_pointer_if_empty(view_.dl);
      has_view.store(true, std::memory_order_relaxed);
    }
  }

  std::string type_name() const override {
    const WithGil gil;
    const PythonScope scope;
    return type_name_of(object());
  }

  bool was_viewed() const noexcept { return is_viewed() || had_view_.load(); }

  void drop_view_if_moved() const {
    if (!is_viewed()) return;
    const Ref storage = locked([&] { return Ref::share(keeper_); });
    const bool is_empty = view_.dl.data == nullptr;  // then it keeps no storage
    if ((!storage && !is_empty) || !is_torch_class(Py_TYPE(object()))) return;
    const bool has_moved = storage ? !torch_storage_holds(storage.get(), object(), view_.dl)
                                   : torch_has_elements(object());
    if (!has_moved) return;
    had_view_ = true;
    const Ref dropped = locked([&] {
      has_view.store(false, std::memory_order_release);
      return Ref::steal(std::exchange(keeper_, nullptr));
    });
  }

 private:
  PyObject* object() const noexcept { return static_cast<PyObject*>(python_object); }
  bool is_viewed() const noexcept { return has_view.load(std::memory_order_acquire); }
  bool is_declared() const noexcept { return (keys & detail::kBackendMask) != 0; }

  /// `action` runs no Python code, so the GIL serves where there is one.
  template <class Action>
  auto locked(const Action& action) const -> decltype(action()) {
#if defined(Py_GIL_DISABLED)
    const std::scoped_lock lock(publishing_);
#endif
    return action();
  }

  void make_view() const override {
    const WithGil gil;
    if (is_viewed()) return;
#if !defined(Py_GIL_DISABLED)
    keeper_ = view_plain_torch_tensor(object(), view_).release();
    if (keeper_ != nullptr) return has_view.store(true, std::memory_order_release);
#endif
    make_any_view();
  }

  FASTDISPATCH_NOINLINE void make_any_view() const {
    // Python code may run and let another thread in, so the view is made aside. The first one
    // stays.
    const PythonScope scope;
    detail::ArrayView made;
    Ref keeper = find_view(made);
    locked([&] {
      if (is_viewed()) return;
      copy_view(made.dl, view_);
      view_.read_only = made.read_only;
      keeper_ = keeper.release();
      has_view.store(true, std::memory_order_release);
    });
  }

  Ref find_view(detail::ArrayView& view) const {
    if ((traits_of(object()) & kNumpyArray) == 0) return view_foreign_array(object(), keys, view);
    if (!is_declared()) {
      refuse_view(object(),
                  "a subclass of ndarray may hold a mask or units, which would be lost; pass "
                  "numpy.asarray(x), or claim its class with fd.backend");
    }
    if (const char* problem = view_numpy_array(object(), view)) refuse_view(object(), problem);
    clear_pointer_if_empty(view.dl);
    return {};
  }

  void destroy() const noexcept override;

  mutable std::atomic<bool> had_view_{false};
  mutable PyObject* keeper_ = nullptr;  // the export or storage that the view points into
#if defined(Py_GIL_DISABLED)
  mutable std::mutex publishing_;
#endif
};

/// The memory of tensors that have gone, so that a call allocates nothing.
class Pool {
 public:
  constexpr Pool() noexcept = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    while (size_ != 0) ::operator delete(blocks_[--size_]);
    capacity_ = 0;
  }

  void* take() { return size_ != 0 ? blocks_[--size_] : ::operator new(sizeof(PythonTensor)); }

  void give(void* block) noexcept {
    if (size_ == capacity_) return ::operator delete(block);
    blocks_[size_++] = block;
  }

 private:
  std::array<void*, 64> blocks_{};
  std::size_t size_ = 0;
  std::size_t capacity_ = blocks_.size();
};

constinit FASTDISPATCH_GUARDED_BY_GIL Pool pool;

void PythonTensor::destroy() const noexcept {
  PyObject* const held = object();
  PyObject* const keeper = keeper_;
  void* const block = const_cast<PythonTensor*>(this);
  this->~PythonTensor();
  if (holds_gil()) [[likely]] {
    pool.give(block);
    if (keeper != nullptr) decref_in_call(keeper);
    decref_in_call(held);
  } else {
    ::operator delete(block);
    if (keeper != nullptr) decref_from_any_thread(keeper);
    decref_from_any_thread(held);
  }
}

/// Null for a tensor that C++ made.
const PythonTensor* from_python(const Tensor& tensor) noexcept {
  const detail::TensorImpl* const impl = detail::impl_of(tensor);
  return impl->python_object != nullptr ? static_cast<const PythonTensor*>(impl) : nullptr;
}

}  // namespace

Tensor make_tensor(PyObject* object, Word keys, Traits traits) {
  return detail::Access::make<Tensor>(new (pool.take()) PythonTensor(object, keys, traits));
}

void mark_written(const Tensor& tensor) {
  const PythonTensor* const impl = from_python(tensor);
  if (impl == nullptr || !impl->was_viewed()) return;
  auto* const object = static_cast<PyObject*>(impl->python_object);
  if (is_torch_class(Py_TYPE(object))) bump_torch_version(object);
}

void drop_view_if_moved(const Tensor& tensor) {
  if (const PythonTensor* const impl = from_python(tensor)) impl->drop_view_if_moved();
}

}  // namespace fastdispatch::python
