// C++ callers reach typed kernels through a cache of the table. No call may be able to tell.
#include <array>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "support.h"

namespace {

constexpr std::size_t kLayers = 3;
constexpr std::size_t kBackends = 4;
constexpr std::size_t kDefault = kLayers + kBackends;  // the slots are in dispatch order
constexpr std::size_t kNone = kDefault + 1;

enum class Behaviour : std::uint8_t { Sure, Handles, Declines, BoxedDeclines };
constexpr std::size_t kBehaviours = 4;

using Route = std::vector<std::size_t>;
Route route_taken;

template <std::size_t kSlot>
std::int64_t sure(const fd::Tensor&) {
  route_taken.push_back(kSlot);
  return kSlot;
}

template <std::size_t kSlot, bool kHandles>
std::optional<std::int64_t> choosy(const fd::Tensor&) {
  route_taken.push_back(kSlot);
  return kHandles ? std::optional<std::int64_t>(kSlot) : std::nullopt;
}

template <std::size_t kSlot>
bool boxed_refusal(const fd::Op&, fd::Stack&) {
  route_taken.push_back(kSlot);
  return false;
}

template <std::size_t kSlot = 0>
fd::Registration add(const fd::Op& op, std::size_t slot, std::string_view key,
                     Behaviour behaviour) {
  if constexpr (kSlot < kDefault) {
    if (slot != kSlot) return add<kSlot + 1>(op, slot, key, behaviour);
  }
  switch (behaviour) {
    case Behaviour::Sure: return op.register_kernel<&sure<kSlot>>(key);
    case Behaviour::Handles: return op.register_kernel<&choosy<kSlot, true>>(key);
    case Behaviour::Declines: return op.register_kernel<&choosy<kSlot, false>>(key);
    default: return op.register_kernel<&boxed_refusal<kSlot>>(key);
  }
}

/// The name of each slot's key. The cache has 16 places for each kind, so some keys share one.
std::array<std::string, kNone> make_keys() {
  for (int i = 0; i <= 16; ++i) {
    fd::layer("cached.layer" + std::to_string(i), i);
    fd::backend("cached.backend" + std::to_string(i));
  }
  return {"cached.layer16",  "cached.layer1",   "cached.layer0",    "numpy",
          "cached.backend0", "cached.backend9", "cached.backend16", "default"};
}

/// The kernels that a call visits, and last its result, or kNone if it found no kernel.
template <class Call>
Route route_of(const Call& call) {
  route_taken.clear();
  try {
    const std::int64_t result = call();
    route_taken.push_back(static_cast<std::size_t>(result));
  } catch (const fd::DispatchError&) {
    route_taken.push_back(kNone);
  }
  return route_taken;
}

class Shortcuts : public testing::TestWithParam<unsigned> {
 protected:
  void change_a_kernel() {
    const std::size_t slot = pick(kNone);
    auto& history = kernels_[slot];
    if (!history.empty() && pick(3) != 0) {
      history.back().second.remove();
      history.pop_back();
    } else {
      const auto behaviour = static_cast<Behaviour>(pick(kBehaviours));
      history.emplace_back(behaviour, add(op_, slot, keys_[slot], behaviour));
    }
  }

  void check_a_call() {
    std::array<bool, kNone> is_on{};
    fd::KeySet carried;
    fd::KeySet included;
    fd::KeySet excluded;
    const std::size_t below = pick(4 * kLayers);
    for (std::size_t layer = 0; layer < kLayers; ++layer) {
      is_on[layer] = maybe_add(carried, layer, 6);
      if (maybe_add(included, layer, 6)) is_on[layer] = true;
      if (maybe_add(excluded, layer, 6) || (below < kLayers && layer <= below))
        is_on[layer] = false;
    }
    const std::size_t own = kLayers + pick(kBackends);
    const std::size_t lent = kLayers + pick(kBackends);
    is_on[lent] = maybe_add(included, lent, 4);
    if (pick(4) != 0) {
      carried = carried | keys_[own];
      is_on[lent] = false;
      is_on[own] = true;
    }
    is_on[kDefault] = true;

    const fd::Tensor x = tensor_on(carried);
    const fd::Op op = below < kLayers ? op_.below(keys_[below]) : fd::Op(op_);
    const fd::IncludeGuard include{included};
    const fd::ExcludeGuard exclude{excluded};
    const Route expected = model(is_on);
    ASSERT_EQ(route_of([&] { return op.typed<decltype(sure<0>)>()(x); }), expected);
    fd::Stack stack = stack_of(x);
    ASSERT_EQ(route_of([&] { return op.call_boxed(stack), stack.pop<std::int64_t>(); }), expected);
  }

 private:
  Route model(const std::array<bool, kNone>& is_on) const {
    Route route;
    for (std::size_t slot = 0; slot < kNone; ++slot) {
      if (!is_on[slot] || kernels_[slot].empty()) continue;
      route.push_back(slot);
      if (kernels_[slot].back().first > Behaviour::Handles) continue;
      route.push_back(slot);
      return route;
    }
    route.push_back(kNone);
    return route;
  }

  std::size_t pick(std::size_t count) { return random_() % count; }

  bool maybe_add(fd::KeySet& keys, std::size_t slot, std::size_t one_in) {
    if (pick(one_in) != 0) return false;
    keys = keys | keys_[slot];
    return true;
  }

  std::mt19937 random_{GetParam()};
  const std::array<std::string, kNone> keys_ = make_keys();
  const TestOp op_{"cached::op(Tensor x) -> int"};
  std::array<std::vector<std::pair<Behaviour, fd::Registration>>, kNone> kernels_;
};

TEST_P(Shortcuts, RandomCallsAgreeWithAPlainModel) {
  for (int round = 0; round < 150 && !HasFailure(); ++round) {
    change_a_kernel();
    for (int call = 0; call < 20; ++call) check_a_call();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeded, Shortcuts, testing::Values(1U, 2U, 3U));

std::optional<std::int64_t> removes_its_op(const fd::Tensor&) {
  fd::op("cached::brief").remove();
  return std::nullopt;
}

TEST(Shortcut, ACallFinishesWithTheKernelsThatItStartedWith) {
  const TestOp op("cached::brief(Tensor x) -> int");
  op.register_kernel<&number<1>>("default");
  EXPECT_EQ(number_from(op), 1);
  op.register_kernel<&removes_its_op>("numpy");
  EXPECT_EQ(number_from(op), 1);
  EXPECT_ERROR(fd::DispatchError, number_from(op), "removed");
}

TEST(Shortcut, ItsEndSaysWhatDeclined) {
  const TestOp op("cached::choosy(Tensor x) -> int");
  op.register_kernel<&choosy<0, false>>("numpy");
  op.register_kernel<&choosy<1, false>>("default");
  for (int round = 0; round < 2; ++round) {  // a thread's first call takes none
    EXPECT_ERROR(fd::DispatchError, number_from(op), "the 'numpy' kernel", "the default kernel",
                 "default. See choosy.explain");
    fd::Stack stack = stack_of(tensor_on("numpy"));
    EXPECT_ERROR(fd::DispatchError, op.call_boxed(stack), "the 'numpy' kernel", "argument 'x'");
  }
}

std::int64_t calls_itself(const fd::Tensor& x) {
  return 1 + fd::op("cached::endless").typed<decltype(calls_itself)>()(x);
}

TEST(Shortcut, AReentrantLayerThatNeverGoesBelowThrows) {
  const fd::Key layer = fd::layer("test.reentrant", 0, true);
  const TestOp op("cached::endless(Tensor x) -> int");
  op.register_kernel<&calls_itself>(layer);
  EXPECT_ERROR(fd::RecursionError, number_from(op, layer), "without end");
}

}  // namespace
