#include "python/arrays/tied_tensor.h"

#include <cstdint>

#include "core/base/array_error.h"
#include "core/base/text.h"
#include "python/arrays/extent.h"
#include "python/arrays/watched_tensors.h"

namespace fastdispatch::python {
namespace {

class TiedTensor final : public detail::TensorImpl {
 public:
  TiedTensor(Tensor blob, Tensor base)
      : TensorImpl(detail::impl_of(blob)->keys),
        blob_(std::move(blob)),
        base_(std::move(base)),
        base_extent_(array().last_view()->dl),
        times_changed_(array().times_changed()) {
    copy_view(blob_.dl_tensor(), view_);
    reports_writes_to = array().reports_writes_to.load();
    // A torch tensor is read-only only for its strides, which this one need not share.
    view_.read_only =
        blob_.is_read_only() || (array().last_view()->read_only && reports_writes_to == nullptr);
    memory = Memory::Tied;
  }

  const PythonTensor& array() const noexcept { return *from_python(base_); }

 private:
  /// It never sets `has_view`, so that every use comes here.
  void make_view() const override {
    const DLTensor& now = array().view().dl;
    const std::uint32_t times_changed = array().times_changed();
    if (times_changed == times_changed_.load(std::memory_order_relaxed)) [[likely]]
      return;
    if (const Extent extent(now);
        extent.start != base_extent_.start || extent.end < base_extent_.end) {
      throw detail::ArrayError<BufferError>(
          array().python_object,
          detail::concat("C++ made this tensor from the memory of a ", array().type_name(),
                         " that has since been resized or given other memory; make it again"));
    }
    times_changed_.store(times_changed, std::memory_order_relaxed);
  }

  Tensor blob_;  // for its owner
  Tensor base_;
  Extent base_extent_;
  mutable std::atomic<std::uint32_t> times_changed_;
};

}  // namespace

Tensor tie_to_base(Tensor blob) {
  const Extent extent(blob.dl_tensor());
  const bool is_read_only = blob.is_read_only();
  // Arrays may overlap, so one that has all that the blob needs comes first.
  bool any_overlaps = false;
  const auto overlaps = [&](const PythonTensor& tensor) {
    return tensor.last_view() != nullptr && Extent(tensor.last_view()->dl).overlaps(extent);
  };
  Tensor base = find_watched([&](const PythonTensor& tensor) {
    if (!overlaps(tensor)) return false;
    any_overlaps = true;
    const detail::ArrayView& view = *tensor.last_view();
    return Extent(view.dl).contains(extent) && (is_read_only || !view.read_only);
  });
  if (!base && any_overlaps) base = find_watched(overlaps);
  if (!base) return blob;
  return detail::Access::make<Tensor>(new TiedTensor(std::move(blob), std::move(base)));
}

PyObject* base_of(const Tensor& tensor) noexcept {
  const detail::TensorImpl& impl = *detail::impl_of(tensor);
  if (impl.memory != detail::TensorImpl::Memory::Tied) return nullptr;
  return static_cast<const TiedTensor&>(impl).array().object();
}

}  // namespace fastdispatch::python
