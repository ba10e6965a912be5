#include <algorithm>
#include <array>

#include "support.h"

namespace {

TEST(Registration, AnOpIsFoundByNameAndOverload) {
  const TestOp plain("test::add(Tensor x) -> int");
  const TestOp out("test::add.out(Tensor x, *, Tensor(a!) out) -> ()");
  EXPECT_TRUE(fd::op("test::add") == plain && fd::op("test::add.out") == out);
  EXPECT_EQ(out.name(), "test::add.out");
  EXPECT_TRUE(out.schema().arguments.at(1).is_write);
  EXPECT_ERROR(fd::LookupError, fd::op("test::ad"), "'test::ad'", "'test::add'");
}

TEST(Registration, AfterRemovalsInAnyOrderTheNewestSurvivorRuns) {
  const TestOp op("test::stacked(Tensor x) -> int");
  op.register_kernel<&number<0>>("default");
  std::array<std::size_t, 3> order{1, 2, 3};
  do {
    const std::array registrations{op.register_kernel<&number<1>>("numpy"),
                                   op.register_kernel<&number<2>>("numpy"),
                                   op.register_kernel<&number<3>>("numpy")};
    for (auto next = order.begin(); next != order.end(); ++next) {
      EXPECT_EQ(static_cast<std::size_t>(number_from(op)), *std::max_element(next, order.end()));
      registrations.at(*next - 1).remove();
      registrations.at(*next - 1).remove();
    }
    EXPECT_EQ(number_from(op), 0);
  } while (std::next_permutation(order.begin(), order.end()));
}

template <std::int64_t kNumber>
bool boxed_number(const fd::Op&, fd::Stack& stack) {
  stack = stack_of(kNumber);
  return true;
}

TEST(Registration, FallbacksStackToo) {
  const TestOp op("test::stacked(Tensor x) -> int");
  const fd::Registration older = fd::fallback<&boxed_number<1>>("numpy", {.ops_of = "test"});
  const fd::Registration newer = fd::fallback<&boxed_number<2>>("numpy", {.ops_of = "test"});
  EXPECT_EQ(number_from(op), 2);
  newer.remove();
  EXPECT_EQ(number_from(op), 1);
  older.remove();
  EXPECT_THROW(number_from(op), fd::DispatchError);
}

double wrong_result(const fd::Tensor&) { return 0; }

TEST(Registration, AFailedOneChangesNothing) {
  using fd::RegistrationError;
  const fd::Key layer = fd::layer("test.a");
  const TestOp op("test::kept(Tensor x) -> int");
  op.register_kernel<&number<1>>("numpy");
  EXPECT_ERROR(RegistrationError, op.register_kernel<&wrong_result>("numpy"), "test::kept",
               "double(fd::Tensor)", "std::int64_t(fd::Tensor)");
  EXPECT_ERROR(RegistrationError,
               op.register_kernel<&number<2>>("numpy", {.backend = fd::key("numpy")}), "backend=");
  EXPECT_ERROR(RegistrationError, op.register_kernel<&number<2>>(layer, {.backend = layer}),
               "is a layer");
  EXPECT_ERROR(RegistrationError, fd::fallback<&boxed_number<2>>("numpy"), "needs a namespace");
  EXPECT_ERROR(RegistrationError, fd::fallback<&boxed_number<2>>(layer, {.ops_of = "test::"}),
               "not a namespace");
  EXPECT_ERROR(RegistrationError, fd::define("test::kept(int x) -> ()"), "already defined");
  EXPECT_THROW(op.register_kernel<&number<2>>("no.such"), fd::LookupError);
  EXPECT_EQ(number_from(fd::op("test::kept"), {layer, "numpy"}), 1);
  op.register_kernel<&number<2>>("numpy");
  EXPECT_EQ(number_from(op), 2);
}

TEST(Registration, AnOpNeedsANamespaceAndFixedParameters) {
  EXPECT_ERROR(fd::SchemaError, fd::define("bare(Tensor x) -> ()"), "namespace");
  EXPECT_ERROR(fd::SchemaError, fd::define("test::any(...) -> ()"), "'...'");
  EXPECT_THROW(fd::op("test::any"), fd::LookupError);
}

TEST(Registration, EveryHandleToARemovedOpThrows) {
  const fd::Op op = fd::define("test::gone(Tensor x) -> int");
  const fd::Registration kernel = op.register_kernel<&number<1>>("default");
  const auto typed = op.typed<std::int64_t(const fd::Tensor&)>();
  const fd::Op below = op.below(fd::layer("test.a"));
  op.remove();
  EXPECT_THROW(fd::op("test::gone"), fd::LookupError);

  const TestOp successor("test::gone(Tensor x) -> int");
  successor.register_kernel<&number<2>>("default");
  fd::Stack stack = stack_of(tensor_on("numpy"));
  EXPECT_ERROR(fd::DispatchError, op.call_boxed(stack), "test::gone was removed");
  EXPECT_THROW(typed(tensor_on("numpy")), fd::DispatchError);
  EXPECT_THROW(below.call_boxed(stack), fd::DispatchError);
  EXPECT_THROW(op.register_kernel<&number<1>>("numpy"), fd::RegistrationError);
  op.remove();
  kernel.remove();
  EXPECT_EQ(number_from(fd::op("test::gone")), 2);
}

fd::Registration own_registration;

bool removes_itself_and_declines(const fd::Op&, fd::Stack&) {
  own_registration.remove();
  return false;
}

bool removes_its_op_and_declines(const fd::Op& op, fd::Stack&) {
  op.remove();
  return false;
}

TEST(Registration, ACallKeepsTheChainThatItStartedWith) {
  const TestOp op("test::fleeting(Tensor x) -> int");
  op.register_kernel<&number<1>>("default");
  op.register_kernel<&number<2>>("numpy");
  own_registration = op.register_kernel<&removes_itself_and_declines>("numpy");
  EXPECT_EQ(number_from(op), 1);
  EXPECT_EQ(number_from(op), 2);
  op.register_kernel<&removes_its_op_and_declines>("numpy");
  EXPECT_EQ(number_from(op), 1);
  EXPECT_THROW(number_from(op), fd::DispatchError);
}

}  // namespace
