// An opt-in C++ kernel for digits::distances, an op that classify.py defines.
#include <array>
#include <cstdint>
#include <numeric>
#include <optional>

#include <fastdispatch/fastdispatch.h>

namespace fd = fastdispatch;

namespace {

bool is_plain_matrix(const fd::Tensor& x) {
  return x.ndim() == 2 && x.holds<double>() && x.is_contiguous();
}

double squared_distance(const double* a, const double* b, std::int64_t size) {
  // The compiler may not reorder one sum of doubles, but it can vectorise several separate ones.
  constexpr int kLanes = 8;
  std::array<double, kLanes> sums{};
  std::int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const double difference = a[i + lane] - b[i + lane];
      sums[lane] += difference * difference;
    }
  }
  for (; i < size; ++i) sums[0] += (a[i] - b[i]) * (a[i] - b[i]);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// What this declines goes on to the NumPy kernel, so it needs to handle only the common case.
std::optional<fd::Tensor> distances(const fd::Tensor& a, const fd::Tensor& b) {
  if (!is_plain_matrix(a) || !is_plain_matrix(b) || a.shape()[1] != b.shape()[1]) {
    return std::nullopt;
  }
  const std::int64_t rows = a.shape()[0], columns = b.shape()[0], size = a.shape()[1];
  const double* left = a.data<double>();
  const double* right = b.data<double>();
  fd::Tensor out = fd::empty({rows, columns}, a.dtype(), fd::key("numpy"));
  double* to = out.mutable_data<double>();
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) {
      to[i * columns + j] = squared_distance(left + i * size, right + j * size, size);
    }
  }
  return out;
}

}  // namespace

FASTDISPATCH_LIBRARY(digits, lib) {
  lib.kernel<&distances>("distances", fd::layer("digits.native"),
                         {.backend = fd::key("numpy"), .release_gil = true});
}
