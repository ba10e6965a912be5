#include <array>
#include <complex>
#include <memory>
#include <stdexcept>
#include <vector>

#include "support.h"

namespace {

using Kind = fd::Value::Kind;

std::vector<std::int64_t> listed(std::span<const std::int64_t> sizes) {
  return {sizes.begin(), sizes.end()};
}

TEST(Value, TakesItsKindFromTheCppType) {
  EXPECT_TRUE(fd::Value().is_none() && fd::Value(std::optional<int>()).is_none());
  EXPECT_TRUE(fd::Value(true).kind() == Kind::Bool);
  EXPECT_TRUE(fd::Value(std::uint8_t{1}).kind() == Kind::Int);
  EXPECT_TRUE(fd::Value(1.0F).kind() == Kind::Float);
  EXPECT_TRUE(fd::Value("text").kind() == Kind::String);
  EXPECT_TRUE(fd::Value(std::vector{1, 2}).kind() == Kind::List);
  EXPECT_THROW(fd::Value{UINT64_MAX}, std::overflow_error);
  EXPECT_THROW(fd::Value{fd::Tensor()}, fd::ValueError);
}

TEST(Value, NumbersWidenAndNeverNarrow) {
  EXPECT_EQ(fd::Value(true).to<std::int64_t>(), 1);
  EXPECT_EQ(fd::Value(-3).to<double>(), -3.0);
  EXPECT_TRUE(fd::Value(2.5).to<std::complex<double>>() == 2.5);
  EXPECT_ERROR(fd::TypeError, fd::Value(2.5).to<std::int64_t>(), "holds float, not int");
  EXPECT_THROW(fd::Value(1).to<bool>(), fd::TypeError);
  EXPECT_THROW(fd::Value(std::complex(1.0, 0.0)).to<double>(), fd::TypeError);
  EXPECT_THROW(fd::Value().tensor(), fd::TypeError);
}

TEST(Value, ACopyCountsAndAMoveDoesNot) {
  const fd::Tensor x = tensor_on("numpy");
  fd::Value first = x;
  fd::Value second = first;
  EXPECT_EQ(x.use_count(), 3U);
  const fd::Value third = std::move(first);
  EXPECT_EQ(x.use_count(), 3U);
  second = 1;
  EXPECT_EQ(x.use_count(), 2U);
}

TEST(Value, MayBeAssignedItsOwnItem) {
  fd::Value value = std::vector<std::string>{"a string too long to be stored inline"};
  value = value.list()[0];
  EXPECT_EQ(value.string(), "a string too long to be stored inline");
}

TEST(Stack, KeepsItsValuesWhenItGrowsIsCopiedOrIsMoved) {
  for (const std::size_t size : {1U, 8U, 9U, 40U}) {
    const fd::Tensor x = tensor_on("numpy");
    fd::Stack stack = stack_of(x);
    while (stack.size() < size) stack.push(stack[0]);
    fd::Stack copy = stack;
    fd::Stack moved = stack_of("replaced");
    moved = std::move(stack);
    EXPECT_EQ(x.use_count(), 1 + 2 * size);
    EXPECT_TRUE(copy[size - 1].tensor().is(x) && moved.pop<fd::Tensor>().is(x));
    copy.clear();
    moved.clear();
    EXPECT_EQ(x.use_count(), 1U);
  }
}

TEST(Stack, MisuseThrowsAndChangesNothing) {
  fd::Stack stack = stack_of(1.5);
  EXPECT_THROW(stack[1], std::out_of_range);
  EXPECT_THROW(stack.pop<fd::Tensor>(), fd::TypeError);
  EXPECT_THROW(stack.push(fd::Tensor()), fd::ValueError);
  EXPECT_EQ(stack.pop<double>(), 1.5);
  EXPECT_THROW(stack.pop(), std::out_of_range);
}

TEST(Tensor, ViewsMemoryWithoutCopying) {
  std::array<float, 6> memory{};
  const fd::Tensor x = fd::Tensor::from_blob(memory.data(), {2, 3}, "numpy");
  EXPECT_EQ(x.mutable_data<float>(), memory.data());
  EXPECT_TRUE(listed(x.shape()) == (std::vector<std::int64_t>{2, 3}));
  EXPECT_TRUE(listed(x.strides()) == (std::vector<std::int64_t>{3, 1}));
  EXPECT_TRUE(x.numel() == 6 && x.is_contiguous() && x.keys() == "numpy");
  EXPECT_EQ(fd::dtype_name(x.dtype()), "float32");
  EXPECT_FALSE(fd::Tensor::from_strided_blob(memory.data(), {3, 2}, {1, 3}).is_contiguous());
}

TEST(Tensor, MayHaveNoDimensionsNoElementsOrManyDimensions) {
  double one = 1;
  EXPECT_EQ(fd::Tensor::from_blob(&one, {}).numel(), 1);
  EXPECT_EQ(fd::Tensor::from_blob<double>(nullptr, {0, 3}).data<double>(), nullptr);
  const fd::Tensor deep = fd::empty(std::vector<std::int64_t>(10, 2), fd::dtype_of<bool>());
  EXPECT_TRUE(deep.ndim() == 10 && deep.strides()[0] == 512 && deep.shape()[9] == 2);
  deep.mutable_data<bool>()[1023] = true;
}

TEST(Tensor, ChecksEveryAccess) {
  const double fixed = 1;
  const fd::Tensor x = fd::Tensor::from_blob(&fixed, {1});
  EXPECT_EQ(x.data<double>(), &fixed);
  EXPECT_ERROR(fd::BufferError, x.mutable_data<double>(), "read-only");
  EXPECT_ERROR(fd::TypeError, x.data<std::int64_t>(), "float64", "int64");
  alignas(8) std::array<char, 16> bytes{};
  const fd::Tensor odd = fd::Tensor::from_blob(reinterpret_cast<double*>(&bytes[1]), {1});
  EXPECT_ERROR(fd::BufferError, odd.data<double>(), "not aligned");
  EXPECT_ERROR(fd::ValueError, fd::Tensor().ndim(), "null");
}

TEST(Tensor, ImpossibleShapesAreRefused) {
  double one = 1;
  constexpr DLDataType kDouble = fd::dtype_of<double>();
  EXPECT_ERROR(fd::ValueError, fd::empty({-1}, kDouble), "negative");
  EXPECT_ERROR(fd::ValueError, fd::empty({INT64_MAX / 4, 0, 8}, kDouble), "too large");
  EXPECT_ERROR(fd::ValueError, fd::empty(std::vector<std::int64_t>(65, 1), kDouble), "at most 64");
  EXPECT_ERROR(fd::ValueError, fd::Tensor::from_blob<double>(nullptr, {1}), "null");
  EXPECT_ERROR(fd::ValueError, fd::Tensor::from_strided_blob(&one, {1}, {1, 1}), "2 strides");
}

TEST(Tensor, KeepsItsOwnerUntilTheLastCopyGoes) {
  const auto memory = std::make_shared<double>(1);
  fd::Tensor x = fd::Tensor::from_blob(memory.get(), {}, {}, memory);
  fd::Tensor copy = x;
  x = {};
  EXPECT_EQ(memory.use_count(), 2);
  copy = {};
  EXPECT_EQ(memory.use_count(), 1);
}

TEST(Tensor, EmptyLikeIsContiguousAndWritableWithOnlyTheBackend) {
  const std::array<std::int32_t, 6> memory{};
  const fd::Tensor y = fd::empty_like(
      fd::Tensor::from_strided_blob(memory.data(), {3, 2}, {1, 3}, {fd::layer("test.a"), "jax"}));
  EXPECT_TRUE(listed(y.shape()) == (std::vector<std::int64_t>{3, 2}));
  EXPECT_TRUE(y.is_contiguous() && !y.is_read_only() && y.holds<std::int32_t>());
  EXPECT_TRUE(y.keys() == "jax");
}

}  // namespace
