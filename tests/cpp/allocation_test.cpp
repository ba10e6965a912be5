// Counts allocations and references, to show what calls and pushes do not do.
#include <cstdlib>
#include <new>

#include "support.h"

namespace {

thread_local std::int64_t allocations = 0;
thread_local std::int64_t releases = 0;

}  // namespace

// Not inlined, or g++ takes the free for a mismatch with new.
FASTDISPATCH_NOINLINE void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(size != 0 ? size : 1);
}

FASTDISPATCH_NOINLINE void* operator new(std::size_t size) {
  if (void* const block = operator new(size, std::nothrow)) return block;
  throw std::bad_alloc();
}

FASTDISPATCH_NOINLINE void operator delete(void* block) noexcept {
  if (block != nullptr) ++releases;
  std::free(block);
}

FASTDISPATCH_NOINLINE void operator delete(void* block, std::size_t) noexcept {
  operator delete(block);
}

namespace {

/// Counts the second run, for a thread's first call sets the thread up.
std::int64_t allocations_in(const std::function<void()>& action) {
  action();
  const std::int64_t before = allocations;
  action();
  return allocations - before;
}

std::size_t count_in_kernel = 0;

fd::Tensor pick(const fd::Tensor& x, double, std::int64_t, bool, const std::optional<double>&,
                std::int64_t, std::int64_t, std::int64_t) {
  count_in_kernel = x.use_count();
  return x;
}

bool pass_on(const fd::Op& op, fd::Stack& stack) {
  static const fd::Key self = fd::key("test.boxed");
  op.below(self).call_boxed(stack);
  return true;
}

bool decline(const fd::Op&, fd::Stack&) { return false; }

class Counting : public testing::Test {
 protected:
  Counting() {
    op.register_kernel<&pick>("numpy");
    op.register_kernel<&pass_on>(boxed);
    op.register_kernel<&decline>(declining);
  }

  void call_typed() const { typed(x, 1.0, 2, true, std::nullopt, 3, 4, 5); }

  const fd::Key boxed = fd::layer("test.boxed");
  const fd::Key declining = fd::layer("test.declining");
  const TestOp op{
      "test::pick(Tensor x, float a, int b, bool c, float? d, int e, int f=0, int g=0) -> Tensor"};
  const fd::TypedOp<decltype(pick)> typed = op.typed<decltype(pick)>();
  fd::Tensor x = tensor_on("numpy");
};

TEST_F(Counting, ATypedCallNeitherAllocatesNorCounts) {
  EXPECT_EQ(allocations_in([&] { call_typed(); }), 0);
  EXPECT_EQ(count_in_kernel, 1U);
}

TEST_F(Counting, NorDoGuardsAndBoxedLayersOnTheWay) {
  const auto call = [&] {
    const fd::IncludeGuard guard{boxed, declining};
    call_typed();
  };
  EXPECT_EQ(allocations_in(call), 0);
  EXPECT_EQ(count_in_kernel, 1U);
  EXPECT_EQ(x.use_count(), 1U);
}

TEST_F(Counting, NorDoesABoxedCallOfEightValuesWithOrWithoutDefaults) {
  for (const bool with_defaults : {false, true}) {
    const auto call = [&] {
      fd::Stack stack = stack_of(std::move(x), 1.0, 2, true, std::nullopt, 3);
      while (!with_defaults && stack.size() < 8) stack.push(4);
      op.call_boxed(stack);
      x = stack.pop<fd::Tensor>();
    };
    EXPECT_EQ(allocations_in(call), 0);
    EXPECT_EQ(count_in_kernel, 1U);
    EXPECT_EQ(x.use_count(), 1U);
  }
}

TEST_F(Counting, PushingAnRvalueMovesIt) {
  fd::Stack stack;
  stack.push(std::move(x));
  EXPECT_EQ(stack[0].tensor().use_count(), 1U);
  while (stack.size() < 20) stack.push(0);
  EXPECT_EQ(stack[0].tensor().use_count(), 1U);

  std::string text(100, 'x');
  const void* const letters = text.data();
  stack.push(std::move(text));
  EXPECT_EQ(stack[20].string().data(), letters);

  std::vector<fd::Tensor> list{tensor_on("numpy")};
  stack.push(std::move(list));
  EXPECT_EQ(stack[21].list()[0].tensor().use_count(), 1U);
}

TEST_F(Counting, TheCounterSeesWhatDoesAllocate) {
  EXPECT_EQ(allocations_in([] { stack_of("boxed"); }), 1);
#if !defined(_WIN32)  // a DLL keeps its own operator new
  EXPECT_EQ(allocations_in([] { stack_of(1, 2, 3, 4, 5, 6, 7, 8, 9); }), 1);
#endif
}

#if !defined(_WIN32)
fd::Registration own_registration;

bool removes_itself(const fd::Op&, fd::Stack&) {
  std::exchange(own_registration, {}).remove();
  return false;
}

TEST_F(Counting, WhatWasRemovedDuringACallIsFreedWhenItReturns) {
  const auto blocks_held_after_a_round = [] {
    {
      const TestOp brief("test::brief(Tensor x) -> int");
      brief.register_kernel<&number<1>>("default");
      own_registration = brief.register_kernel<&removes_itself>("numpy");
      const std::int64_t held = allocations - releases;
      number_from(brief);
      EXPECT_LT(allocations - releases, held);
    }
    return allocations - releases;
  };
  const std::int64_t held = blocks_held_after_a_round();
  EXPECT_EQ(blocks_held_after_a_round(), held);
}
#endif

}  // namespace
