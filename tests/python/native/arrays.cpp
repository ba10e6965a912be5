// Kernels that serve every kind of array.
#include <fastdispatch/fastdispatch.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <future>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

namespace fd = fastdispatch;

namespace {

/// Where the element with this row-major index lies.
std::int64_t offset_of(const fd::Tensor& x, std::int64_t index) {
  std::int64_t offset = 0;
  for (std::size_t dim = x.shape().size(); dim-- > 0; index /= x.shape()[dim])
    offset += index % x.shape()[dim] * x.strides()[dim];
  return offset;
}

char* first_byte(const fd::Tensor& x) {
  return static_cast<char*>(x.dl_tensor().data) + x.dl_tensor().byte_offset;
}

fd::Tensor copy(const fd::Tensor& x) {
  fd::Tensor out = fd::empty_like(x);
  const std::int64_t size = x.dtype().bits / 8;
  for (std::int64_t i = 0; i < x.numel(); ++i) {
    std::memcpy(first_byte(out) + (i * size), first_byte(x) + (offset_of(x, i) * size),
                static_cast<std::size_t>(size));
  }
  return out;
}

std::int64_t address(const fd::Tensor& x) { return reinterpret_cast<std::intptr_t>(first_byte(x)); }

/// It writes past mutable_data, so only the dispatcher stands before a read-only array.
void clear_first(const std::vector<fd::Tensor>& xs) {
  for (const fd::Tensor& x : xs) std::memset(first_byte(x), 0, x.dtype().bits / 8U);
}

std::optional<bool> if_viewable(const fd::Tensor& x) {
  return x.can_view() ? std::optional(true) : std::nullopt;
}

std::tuple<std::vector<fd::Tensor>, std::optional<fd::Tensor>, std::string> mixed(
    const std::vector<fd::Tensor>& xs, const std::optional<fd::Tensor>& y, std::string_view text) {
  std::vector<fd::Tensor> copies;
  copies.reserve(xs.size());
  for (const fd::Tensor& x : xs) copies.push_back(copy(x));
  return {copies, y ? std::optional(copy(*y)) : std::nullopt, std::string(text) + "!"};
}

fd::Tensor constant_like(const fd::Tensor& x) {
  static constexpr std::array kValues{1.0, 2.0};
  return fd::Tensor::from_blob(kValues.data(), {2}, x.keys());
}

/// `probe` is the address of PyGILState_Check.
bool has_gil(const fd::Tensor& x, std::int64_t probe) {
  static_cast<void>(x.can_view());
  return reinterpret_cast<int (*)()>(probe)() != 0;  // NOLINT(performance-no-int-to-ptr)
}

bool call_has_gil(const std::string& name, const fd::Tensor& x, std::int64_t probe) {
  return fd::op(name).typed<decltype(has_gil)>()(x, probe);
}

bool pass_on(const fd::Op& op, fd::Stack& stack) {
  op.below("tests.cpp").call_boxed(stack);
  return true;
}

fd::Tensor kept;

void keep(const fd::Tensor& x) { kept = x; }

/// Threads race to make the kept tensor's view, and one of them drops it.
std::vector<std::int64_t> view_kept_in_threads() {
  std::array<std::future<std::int64_t>, 4> threads;
  for (auto& thread : threads)
    thread = std::async(std::launch::async, [] { return address(kept); });
  std::vector<std::int64_t> addresses;
  addresses.reserve(threads.size());
  for (auto& thread : threads) addresses.push_back(thread.get());
  std::async(std::launch::async, [] { kept = {}; }).get();
  return addresses;
}

void fail(const std::string& kind) {
  if (kind == "invalid_argument") throw std::invalid_argument(kind);
  if (kind == "domain_error") throw std::domain_error(kind);
  if (kind == "length_error") throw std::length_error(kind);
  if (kind == "range_error") throw std::range_error(kind);
  if (kind == "out_of_range") throw std::out_of_range(kind);
  if (kind == "overflow_error") throw std::overflow_error(kind);
  throw std::logic_error(kind);
}

std::int64_t twice(std::int64_t n) { return 2 * n; }

template <auto kFunction>
void add(fd::Library& lib, const std::string& schema, const fd::KernelOptions& options = {}) {
  lib.define(schema);
  lib.kernel<kFunction>(schema.substr(0, schema.find('(')), "default", options);
}

}  // namespace

FASTDISPATCH_LIBRARY(arrays, lib) {
  const fd::KernelOptions no_gil{.release_gil = true};
  lib.fallback<&pass_on>(fd::layer("tests.cpp", 5));
  add<&copy>(lib, "copy(Tensor x) -> Tensor");
  add<&copy>(lib, "copy_without_gil(Tensor x) -> Tensor", no_gil);
  add<&address>(lib, "address(Tensor x) -> int");
  add<&clear_first>(lib, "clear_first(Tensor(a!)[] xs) -> ()");
  add<&if_viewable>(lib, "if_viewable(Tensor x) -> bool");
  add<&mixed>(lib, "mixed(Tensor[] xs, Tensor? y, str text) -> (Tensor[], Tensor?, str)");
  add<&constant_like>(lib, "constant_like(Tensor x) -> Tensor");
  add<&has_gil>(lib, "holding(Tensor x, int probe) -> bool");
  add<&has_gil>(lib, "releasing(Tensor x, int probe) -> bool", no_gil);
  add<&call_has_gil>(lib, "call_typed(str op, Tensor x, int probe) -> bool");
  add<&keep>(lib, "keep(Tensor x) -> ()");
  add<&view_kept_in_threads>(lib, "view_kept_in_threads() -> int[]", no_gil);
  add<&fail>(lib, "fail(str kind) -> ()", no_gil);
  add<&twice>(lib, "twice(SymInt n) -> int");
  add<&twice>(lib, "twice_without_gil(SymInt n) -> int", no_gil);
}
