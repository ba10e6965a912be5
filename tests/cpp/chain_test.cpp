#include <optional>
#include <stdexcept>
#include <vector>

#include "support.h"

namespace {

using Tensors = std::vector<fd::Tensor>;

/// Each kernel adds its letter.
std::string visited;

template <char kLetter, bool kHandles>
bool typed(const Tensors&) {
  visited += kLetter;
  return kHandles;
}
template <char kLetter>
constexpr auto handles = &typed<kLetter, true>;
template <char kLetter>
constexpr auto declines = &typed<kLetter, false>;

template <char kLetter>
bool boxed_declines(const fd::Op&, fd::Stack&) {
  visited += kLetter;
  return false;
}

template <char kLetter>
bool passes_on(const fd::Op& op, fd::Stack& stack) {
  visited += kLetter;
  op.call_boxed(stack);
  return true;
}

bool goes_below_a(const fd::Op& op, fd::Stack& stack) {
  visited += 'a';
  op.below("test.a").call_boxed(stack);
  return true;
}

void calls_inner(const Tensors& arrays) {
  visited += 'o';
  fd::op("chain::inner").typed<void(const Tensors&)>()(arrays);
}

/// The kernels that a call visits, which must be the same whether it is typed or boxed.
std::string route(const fd::Op& op, std::initializer_list<fd::KeySet> keys) {
  Tensors arrays;
  for (const fd::KeySet each : keys) arrays.push_back(tensor_on(each));
  visited.clear();
  op.typed<void(const Tensors&)>()(arrays);
  const std::string by_typed_call = std::exchange(visited, "");
  fd::Stack stack = stack_of(arrays);
  op.call_boxed(stack);
  EXPECT_EQ(visited, by_typed_call);
  return visited;
}

class Chain : public testing::Test {
 protected:
  Chain() {
    op.register_kernel<handles<'d'>>("default");
    inner.register_kernel<handles<'i'>>("default");
  }

  // Made out of order, so that neither their age nor their names alone give the right one.
  const fd::Key low = fd::layer("test.low", -1);
  const fd::Key b = fd::layer("test.b");
  const fd::Key high = fd::layer("test.high", 1);
  const fd::Key a = fd::layer("test.a");
  const TestOp op{"chain::op(Tensor[] arrays) -> ()"};
  const TestOp inner{"chain::inner(Tensor[] arrays) -> ()"};
};

TEST_F(Chain, EveryStepComesInOrder) {
  const TestFallback backend(fd::fallback<&boxed_declines<'6'>>("numpy", {.ops_of = "chain"}));
  const TestFallback global(fd::fallback<&boxed_declines<'4'>>(a));
  op.register_kernel<declines<'2'>>(a);
  op.register_kernel<declines<'5'>>("numpy");
  const TestFallback name_space(fd::fallback<&boxed_declines<'3'>>(a, {.ops_of = "chain"}));
  op.register_kernel<declines<'1'>>(a, {.backend = fd::key("numpy")});
  EXPECT_EQ(route(op, {{a, "numpy"}}), "123456d");
  EXPECT_EQ(route(op, {{a, "torch"}}), "234d");
  EXPECT_EQ(route(op, {"numpy"}), "56d");
  EXPECT_EQ(route(op, {}), "d");
}

TEST_F(Chain, LayersRunByPriorityThenByName) {
  op.register_kernel<declines<'b'>>(b);
  op.register_kernel<declines<'l'>>(low);
  op.register_kernel<declines<'a'>>(a);
  op.register_kernel<declines<'h'>>(high);
  EXPECT_EQ(route(op, {{low, a}, {b, high}}), "habld");
  EXPECT_EQ(route(op, {low, high}), "hld");
}

TEST_F(Chain, TheFirstStepThatHandlesEndsIt) {
  op.register_kernel<handles<'a'>>(a);
  op.register_kernel<handles<'n'>>("numpy");
  EXPECT_EQ(route(op, {{a, "numpy"}}), "a");
  EXPECT_EQ(route(op, {{b, "numpy"}}), "n");
}

TEST_F(Chain, AFallbackServesItsNamespaceWithOpsDefinedLater) {
  const TestFallback ours(fd::fallback<&passes_on<'f'>>(a, {.ops_of = "chain"}));
  const TestOp later("chain::later(Tensor[] arrays) -> ()");
  const TestOp foreign("chained::op(Tensor[] arrays) -> ()");
  later.register_kernel<handles<'d'>>("default");
  foreign.register_kernel<handles<'d'>>("default");
  EXPECT_EQ(route(later, {a}), "fd");
  EXPECT_EQ(route(foreign, {a}), "d");
  ours.remove();
  EXPECT_EQ(route(later, {a}), "d");
}

TEST_F(Chain, OnlyTheHighestBackendRuns) {
  op.register_kernel<handles<'n'>>("numpy");
  op.register_kernel<declines<'t'>>("torch");
  EXPECT_EQ(route(op, {"numpy", "torch"}), "td");
  EXPECT_EQ(route(op, {"torch", "numpy"}), "td");
  EXPECT_EQ(route(op, {"numpy", "dask"}), "d");
}

TEST_F(Chain, ATieAtTheTopSkipsTheBackendAndItsLayerKernels) {
  op.register_kernel<handles<'t'>>("torch");
  op.register_kernel<handles<'j'>>("jax");
  op.register_kernel<handles<'k'>>("dask");
  op.register_kernel<handles<'x'>>(a, {.backend = fd::key("torch")});
  const fd::IncludeGuard guard{a, "torch"};
  EXPECT_EQ(route(op, {"torch", "jax"}), "d");
  EXPECT_EQ(route(op, {"torch", "jax", "torch", "numpy"}), "d");
  EXPECT_EQ(route(op, {"torch", "jax", "dask"}), "k");
  EXPECT_EQ(route(op, {"dask", "torch", "jax"}), "k");
}

TEST_F(Chain, TheIncludedBackendServesCallsThatCarryNone) {
  op.register_kernel<handles<'n'>>("numpy");
  op.register_kernel<handles<'t'>>("torch");
  const fd::IncludeGuard guard{"torch"};
  EXPECT_EQ(route(op, {}), "t");
  EXPECT_EQ(route(op, {"numpy"}), "n");
}

TEST_F(Chain, ALayerIsOffWhileItHandlesACall) {
  op.register_kernel<&calls_inner>("numpy");
  const TestFallback tape(fd::fallback<&passes_on<'a'>>(a));
  EXPECT_EQ(route(op, {{a, "numpy"}}), "aoi");
}

TEST_F(Chain, ALayerThatDeclinesSeesTheCallsBelow) {
  op.register_kernel<&calls_inner>("numpy");
  const TestFallback watcher(fd::fallback<&boxed_declines<'a'>>(a));
  EXPECT_EQ(route(op, {{a, "numpy"}}), "aoai");
}

bool goes_below_reentrant(const fd::Op& op, fd::Stack& stack) {
  visited += 'r';
  op.below("test.reentrant").call_boxed(stack);
  return true;
}

TEST_F(Chain, AReentrantLayerStaysOn) {
  const fd::Key reentrant = fd::layer("test.reentrant", 0, true);
  op.register_kernel<&calls_inner>("numpy");
  const TestFallback profiler(fd::fallback<&goes_below_reentrant>(reentrant));
  EXPECT_EQ(route(op, {{reentrant, "numpy"}}), "rori");
}

void includes_itself(const Tensors& arrays) {
  {
    const fd::IncludeGuard guard{"test.a"};
    calls_inner(arrays);
  }
  calls_inner(arrays);
}

TEST_F(Chain, AnIncludeInsideTheHandlerTurnsItBackOn) {
  op.register_kernel<&includes_itself>(a);
  inner.register_kernel<&passes_on<'a'>>(a);
  EXPECT_EQ(route(op, {a}), "oaioi");
}

TEST_F(Chain, BelowEntersAfterALayerEvenOneThatIsOff) {
  op.register_kernel<declines<'h'>>(high);
  op.register_kernel<&goes_below_a>(a);
  op.register_kernel<declines<'b'>>(b);
  EXPECT_EQ(route(op, {{high, a, b}}), "habd");
  EXPECT_EQ(route(op.below(a), {{high, b}}), "bd");
  EXPECT_EQ(route(op.below(low), {{high, a, b}}), "d");
  visited.clear();
  op.typed<void(const Tensors&)>().below(a)({tensor_on({high, a, b})});
  EXPECT_EQ(visited, "bd");
  EXPECT_ERROR(fd::ValueError, op.below("numpy"), "'numpy' is a backend");
}

TEST_F(Chain, AKeptBelowHandleSeesLayersMadeLater) {
  const fd::Op kept = op.below(a);
  const fd::Key before = fd::layer("test.later_high", 5);
  const fd::Key after = fd::layer("test.later_low", -5);
  op.register_kernel<declines<'h'>>(before);
  op.register_kernel<declines<'l'>>(after);
  EXPECT_EQ(route(kept, {{before, after}}), "ld");
}

void fails(const Tensors&) { throw std::domain_error("from the kernel"); }

TEST_F(Chain, AnExceptionReachesTheCallerAndLeavesTheLayerOn) {
  op.register_kernel<&fails>("numpy");
  op.register_kernel<&passes_on<'a'>>(a);
  EXPECT_ERROR(std::domain_error, route(op, {{a, "numpy"}}), "from the kernel");
  EXPECT_EQ(route(op, {a}), "ad");
}

TEST_F(Chain, ItsEndSaysWhatWasTriedAndWhatExists) {
  const TestOp bare("chain::bare(Tensor[] arrays) -> ()");
  EXPECT_ERROR(fd::DispatchError, route(bare, {}), "chain::bare", "no backend", "no kernels");
  bare.register_kernel<declines<'n'>>("numpy");
  bare.register_kernel<handles<'t'>>("torch");
  EXPECT_ERROR(fd::DispatchError, route(bare, {"numpy", "cupy"}), "'cupy'", "'arrays[1]'",
               "kernels for: numpy, torch");
  EXPECT_ERROR(fd::DispatchError, route(bare, {"numpy"}), "Declined: the 'numpy' kernel");
  EXPECT_ERROR(fd::DispatchError, route(bare, {"numpy", "torch", "jax"}), "'torch'", "'jax'",
               "share the top priority");
  const fd::IncludeGuard guard{"jax"};
  EXPECT_ERROR(fd::DispatchError, route(bare, {}), "'jax'", "an include guard");
}

}  // namespace
