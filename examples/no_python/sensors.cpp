// A program with no Python: an op with two kernels, and a layer that checks the inputs of any op.
#include <fastdispatch/fastdispatch.h>

#include <cmath>
#include <cstdint>
#include <iostream>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>

namespace fd = fastdispatch;

namespace {

/// The mean, and the name of the kernel that computed it.
using Mean = std::tuple<double, std::string>;

double element(const fd::Tensor& x, std::int64_t index) {
  if (x.ndim() != 1) throw fd::ValueError("expected a 1-D array");
  return x.data<double>()[index * x.strides()[0]];
}

Mean mean(const fd::Tensor& x) {
  double sum = 0;
  for (std::int64_t i = 0; i < x.numel(); ++i) sum += element(x, i);
  return {sum / static_cast<double>(x.numel()), "default"};
}

std::optional<Mean> mean_contiguous(const fd::Tensor& x) {
  if (x.ndim() != 1 || !x.is_contiguous()) return std::nullopt;  // the default kernel runs
  const double* first = x.data<double>();
  const double sum = std::reduce(first, first + x.numel());
  return Mean{sum / static_cast<double>(x.numel()), "contiguous"};
}

/// A boxed kernel sees the arguments as a stack, so one serves every op of the namespace.
bool refuse_nan(const fd::Op& op, fd::Stack& stack) {
  for (const fd::Value& argument : stack) {
    if (argument.kind() != fd::Value::Kind::Tensor) continue;
    const fd::Tensor& x = argument.tensor();
    for (std::int64_t i = 0; i < x.numel(); ++i) {
      if (std::isnan(element(x, i)))
        throw fd::ValueError(op.name() + " got NaN at index " + std::to_string(i));
    }
  }
  return false;  // the call goes on down the chain
}

}  // namespace

// Runs before main.
FASTDISPATCH_LIBRARY(sensors, lib) {
  lib.define("mean(Tensor x) -> (float, str)");
  lib.kernel<&mean>("mean", "default");
  lib.kernel<&mean_contiguous>("mean", fd::backend("sensors.host"));
  lib.fallback<&refuse_nan>(fd::layer("sensors.checked"));
}

int main() {
  const auto mean_of = fd::op("sensors::mean").typed<Mean(const fd::Tensor&)>();
  const fd::Key host = fd::key("sensors.host");
  const auto report = [&](const char* what, const fd::Tensor& x) {
    const auto [value, kernel] = mean_of(x);
    std::cout << what << ": " << value << ", by the " << kernel << " kernel\n";
  };

  // Two rows of three. The tensors are views: nothing is copied.
  const double readings[] = {20, 21, 22, 24, std::numeric_limits<double>::quiet_NaN(), 26};
  report("first row", fd::Tensor::from_blob(readings, {3}, host));
  report("first column", fd::Tensor::from_strided_blob(readings, {2}, {3}, host));

  const fd::Tensor faulty = fd::Tensor::from_blob(readings + 3, {3}, host);
  std::cout << "unchecked: " << std::get<double>(mean_of(faulty)) << "\n";
  try {
    const fd::IncludeGuard checked{"sensors.checked"};
    mean_of(faulty);
  } catch (const fd::ValueError& error) {
    std::cout << "checked: " << error.what() << "\n";
  }
}
