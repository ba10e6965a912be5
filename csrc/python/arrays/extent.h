// Where in the CPU's memory an array lies.
#pragma once

#include <algorithm>
#include <cstdint>

#include "python/arrays/foreign_view.h"

namespace fastdispatch::python {

/// The addresses from a view's lowest element to the end of its highest. An empty view has none.
struct Extent {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  explicit Extent(const DLTensor& view) noexcept {
    if (view.device.device_type != kDLCPU || std::count(view.shape, view.shape + view.ndim, 0) != 0)
      return;
    const auto size = static_cast<std::uint64_t>(element_size(view.dtype));
    start = reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset;
    end = start + size;
    for (int i = 0; i < view.ndim; ++i) {
      const auto steps = static_cast<std::uint64_t>(view.shape[i] - 1);
      (view.strides[i] < 0 ? start : end) +=
          steps * static_cast<std::uint64_t>(view.strides[i]) * size;
    }
  }

  bool contains(const Extent& other) const noexcept {
    return start <= other.start && other.end <= end;
  }
  bool overlaps(const Extent& other) const noexcept {
    return start < other.end && other.start < end;
  }
};

}  // namespace fastdispatch::python
