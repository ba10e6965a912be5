#include "python/python_tensor.h"

#include <array>
#include <new>

#include "core/text.h"
#include "fastdispatch/errors.h"
#include "python/class_traits.h"
#include "python/numpy_view.h"

namespace fastdispatch::python {
namespace {

class PythonTensor final : public detail::TensorImpl {
 public:
  PythonTensor(PyObject* object, Word keys, Traits traits) noexcept
      : TensorImpl(keys, Py_NewRef(object)) {
    // This is so cheap that doing it now beats checking for the GIL later.
    if ((traits & kNumpyArray) != 0 && view_numpy_array(object, view_) == nullptr)
      has_view.store(true, std::memory_order_relaxed);
  }

  std::string type_name() const override {
    const WithGil gil;
    return type_name_of(object());
  }

 private:
  PyObject* object() const noexcept { return static_cast<PyObject*>(python_object); }

  void make_view() const override {
    const WithGil gil;
    detail::ArrayView unused;
    const char* const problem =
        (traits_of(object()) & kNumpyArray) != 0 ? view_numpy_array(object(), unused) : nullptr;
    throw BufferError(detail::concat("C++ cannot read this ", type_name_of(object()), ": ",
                                     problem != nullptr ? problem : "it is not a NumPy array"));
  }

  void destroy() const noexcept override;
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
  void* const block = const_cast<PythonTensor*>(this);
  this->~PythonTensor();
  if (holds_gil()) [[likely]] {
    pool.give(block);
    decref(held);
  } else {
    ::operator delete(block);
    decref_from_any_thread(held);
  }
}

}  // namespace

Tensor make_tensor(PyObject* object) {
  const Word keys = keys_of(object);
  const Traits traits = traits_of(object);
  return detail::Access::make<Tensor>(new (pool.take()) PythonTensor(object, keys, traits));
}

}  // namespace fastdispatch::python
