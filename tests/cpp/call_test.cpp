#include <complex>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "support.h"

namespace {

using Complex = std::complex<double>;
using Ints = std::vector<std::int64_t>;

template <class T>
T identity(const T& value) {
  return value;
}

bool boxed_identity(const fd::Op&, fd::Stack&) { return true; }

/// Sends `value` from a typed and a boxed caller through a typed and a boxed kernel.
template <class T, class Same = std::equal_to<>>
void expect_round_trip(const std::string& type, const T& value, Same same = {}) {
  const TestOp op("test::echo(" + type + " x) -> " + type);
  op.register_kernel<&identity<T>>("default");
  for (const char* kernel : {"typed", "boxed"}) {
    fd::Stack stack = stack_of(value);
    op.call_boxed(stack);
    EXPECT_TRUE(same(stack.pop<T>(), value) && stack.empty() &&
                same(op.typed<T(const T&)>()(value), value))
        << type << " through a " << kernel << " kernel";
    op.register_kernel<&boxed_identity>("default");
  }
}

TEST(Call, EveryTypeArrivesAndReturns) {
  expect_round_trip("bool", false);
  expect_round_trip("SymBool", true);
  expect_round_trip<std::int64_t>("int", INT64_MIN);
  expect_round_trip<std::int64_t>("SymInt", 3);
  expect_round_trip("float", 0.1);
  expect_round_trip("complex", Complex(1, -2));
  expect_round_trip("str", std::string("a\0b", 3));
  expect_round_trip("int[]", Ints{1, 2, 3});
  expect_round_trip("bool[]", std::vector{true, false});
  expect_round_trip("int[][]", std::vector<Ints>{{}, {1}});
  expect_round_trip("float?", std::optional(2.5));
  expect_round_trip("float?", std::optional<double>());
  const auto same_text = [](const auto& a, const auto& b) { return a.string() == b.string(); };
  expect_round_trip("Any", fd::Value("cpu"), same_text);
  expect_round_trip("Scalar", fd::Value(3),
                    [](const fd::Value& a, const fd::Value& b) { return a.kind() == b.kind(); });
}

TEST(Call, TensorsArriveAndReturnAsTheSameArray) {
  using Maybe = std::optional<fd::Tensor>;
  const fd::Tensor x = tensor_on("numpy");
  expect_round_trip("Tensor", x, [](const auto& a, const auto& b) { return a.is(b); });
  expect_round_trip("Tensor?", Maybe(x), [](const auto& a, const auto& b) { return a->is(*b); });
  expect_round_trip("Tensor?[]", std::vector<Maybe>{{}, x}, [](const auto& a, const auto& b) {
    return a.size() == 2 && !a[0] && a[1]->is(*b[1]);
  });
  EXPECT_EQ(x.use_count(), 1U);
}

std::optional<std::tuple<std::int64_t, std::string>> measure(std::span<const std::int64_t> sizes,
                                                             std::string_view unit) {
  if (sizes.empty()) return std::nullopt;
  return std::tuple(sizes.back(), std::string(unit));
}

bool pass_on(const fd::Op& op, fd::Stack& stack) {
  op.call_boxed(stack);
  return true;
}

TEST(Call, AKernelMayTakeViewsReturnSeveralAndDecline) {
  using Results = std::tuple<std::int64_t, std::string>;
  const TestOp op("test::measure(int[] sizes, str unit) -> (int, str)");
  op.register_kernel<&measure>("default");
  op.register_kernel<&pass_on>(fd::layer("test.a"));
  const auto typed = op.typed<Results(const Ints&, const std::string&)>();
  EXPECT_TRUE(typed({1, 2}, "m") == Results(2, "m"));
  EXPECT_THROW(typed({}, "m"), fd::DispatchError);
  const fd::IncludeGuard guard{"test.a"};
  EXPECT_TRUE(typed({1, 2}, "m") == Results(2, "m"));
}

std::int64_t second(const std::optional<fd::Tensor>&, const fd::Value&) { return 2; }
std::int64_t first(const std::optional<fd::Tensor>&, const fd::Value&) { return 1; }

TEST(Call, AnOptionalTensorCarriesKeysAndAnyDoesNot) {
  const TestOp op("test::maybe(Tensor? x, Any other) -> int");
  op.register_kernel<&first>("default");
  op.register_kernel<&second>("numpy");
  const auto typed = op.typed<decltype(first)>();
  const fd::Tensor x = tensor_on("numpy");
  EXPECT_EQ(typed(x, tensor_on("dask")), 2);
  EXPECT_EQ(typed(std::nullopt, x), 1);
  fd::Stack stack = stack_of(x, tensor_on("dask"));
  op.call_boxed(stack);
  EXPECT_EQ(stack.pop<std::int64_t>(), 2);
}

TEST(Call, AWrongSignatureOrNullTensorIsRefused) {
  const TestOp op("test::one(Tensor x) -> int");
  op.register_kernel<&number<1>>("default");
  EXPECT_ERROR(fd::TypeError, op.typed<double(const fd::Tensor&)>(), "test::one",
               "std::int64_t(fd::Tensor)", "double(fd::Tensor)");
  EXPECT_ERROR(fd::ValueError, op.typed<std::int64_t(fd::Tensor)>()(fd::Tensor()), "null");
}

TEST(BoxedCall, MissingArgumentsGetTheirDefaults) {
  const TestOp op(
      "test::defaults(int a, float b=1, int[2] c=3, complex d=2, *, str e='x', Tensor? f=None) -> "
      "(int, float, int[], complex, str, Tensor?)");
  op.register_kernel<&boxed_identity>("default");
  fd::Stack stack = stack_of(5);
  op.call_boxed(stack);
  ASSERT_EQ(stack.size(), 6U);
  EXPECT_TRUE(stack.pop().is_none());
  EXPECT_EQ(stack.pop<std::string>(), "x");
  EXPECT_TRUE(stack.pop<Complex>() == 2.0);
  EXPECT_TRUE(stack.pop<Ints>() == (Ints{3, 3}));
  EXPECT_EQ(stack.pop<double>(), 1.0);
  EXPECT_EQ(stack.pop<std::int64_t>(), 5);
}

fd::Stack seen;

bool keep_arguments(const fd::Op&, fd::Stack& stack) {
  seen = std::move(stack);
  return true;
}

TEST(BoxedCall, AKernelSeesTheSchemasOwnKinds) {
  using Kind = fd::Value::Kind;
  const TestOp op("test::kinds(float a=1, complex b=2, int[2] c=3, float[] d=[4]) -> ()");
  op.register_kernel<&keep_arguments>("default");
  for (fd::Stack stack : {stack_of(1, 2.0, 3, Ints{4}), fd::Stack()}) {
    op.call_boxed(stack);
    EXPECT_TRUE(seen[0].kind() == Kind::Float);
    EXPECT_TRUE(seen[1].kind() == Kind::Complex);
    EXPECT_TRUE(seen[2].to<Ints>() == (Ints{3, 3}));
    EXPECT_TRUE(seen[3].list().at(0).kind() == Kind::Float);
  }
}

TEST(BoxedCall, ABadStackIsRefusedAndLeftAsItWas) {
  const TestOp op("test::strict(float a, int[] b, bool c=False) -> ()");
  op.register_kernel<&keep_arguments>("default");
  const auto expect_refused = [&](fd::Stack stack, std::string_view why) {
    const std::size_t size = stack.size();
    EXPECT_ERROR(fd::TypeError, op.call_boxed(stack), "test::strict", why);
    EXPECT_TRUE(stack.size() == size && stack[0].kind() == fd::Value::Kind::Int) << why;
  };
  expect_refused(stack_of(1), "missing the argument 'b'");
  expect_refused(stack_of(1, Ints{}, true, 4), "takes 3 arguments");
  expect_refused(stack_of(1, 2), "'b' must be int[], not int");
  expect_refused(stack_of(1, std::vector{2.5}), "not a list of float");
  expect_refused(stack_of(1, Ints{}, 1), "'c' must be bool, not int");
  expect_refused(stack_of(1, std::nullopt), "not None");
}

template <bool kHandles>
bool empties(const fd::Op&, fd::Stack& stack) {
  stack.clear();
  return kHandles;
}

TEST(BoxedCall, WhatAKernelLeavesIsChecked) {
  const TestOp op("test::sloppy(Tensor x) -> int");
  op.register_kernel<&number<1>>("default");
  op.register_kernel<&boxed_identity>("numpy");
  op.register_kernel<&empties<true>>("torch");
  op.register_kernel<&empties<false>>("jax");
  EXPECT_ERROR(fd::TypeError, number_from(op, "numpy"), "test::sloppy", "must be int");
  EXPECT_ERROR(fd::TypeError, number_from(op, "torch"), "test::sloppy", "left 0");
  EXPECT_ERROR(fd::TypeError, number_from(op, "jax"), "test::sloppy", "declined");
}

template <int kPadding>
bool pads_and_keeps(const fd::Op& op, fd::Stack& stack) {
  for (int i = 0; i < kPadding; ++i) stack.push(i);
  return keep_arguments(op, stack);
}

bool copies_argument(const fd::Op&, fd::Stack& stack) {
  seen = stack_of(stack[0]);
  stack.clear();
  return true;
}

bool pops_argument(const fd::Op&, fd::Stack& stack) {
  seen = stack_of(stack.pop<fd::Tensor>());
  return true;
}

TEST(BoxedCall, ALentArgumentThatAKernelKeepsOutlivesTheCall) {
  const TestOp op("test::keep(Tensor x) -> ()");
  op.register_kernel<&pads_and_keeps<0>>("numpy");
  op.register_kernel<&pads_and_keeps<20>>("torch");
  op.register_kernel<&copies_argument>("jax");
  op.register_kernel<&pops_argument>("cupy");
  for (const char* backend : {"numpy", "torch", "jax", "cupy"}) {
    const fd::Tensor x = tensor_on(backend);
    op.typed<void(const fd::Tensor&)>()(x);
    EXPECT_TRUE(seen[0].tensor().is(x) && x.use_count() == 2) << backend;
    seen.clear();
    EXPECT_EQ(x.use_count(), 1U) << backend;
  }
}

}  // namespace
