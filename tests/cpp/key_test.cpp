#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "support.h"

namespace {

TEST(Key, IsSharedByName) {
  const fd::Key made = fd::backend("test.array", 7);
  EXPECT_TRUE(made == fd::backend("test.array") && made == fd::key("test.array"));
  EXPECT_EQ(made.name(), "test.array");
  EXPECT_EQ(made.priority(), 7);
  EXPECT_TRUE(made.is_backend());
  EXPECT_TRUE(fd::layer("test.a").is_layer());
  EXPECT_EQ(fd::layer("test.a").priority(), 0);
}

TEST(Key, TheCommonBackendsExistFromTheStart) {
  EXPECT_EQ(fd::key("dask").priority(), 100);
  for (const char* name : {"torch", "jax", "cupy"}) EXPECT_EQ(fd::key(name).priority(), 0);
  EXPECT_EQ(fd::key("scipy.sparse").priority(), -50);
  EXPECT_EQ(fd::key("numpy").priority(), -100);
}

TEST(Key, AnotherKindOrSettingIsRefused) {
  fd::layer("test.a");
  EXPECT_ERROR(fd::RegistrationError, fd::layer("numpy"), "'numpy'", "as a backend");
  EXPECT_ERROR(fd::RegistrationError, fd::backend("test.a"), "as a layer");
  EXPECT_ERROR(fd::RegistrationError, fd::backend("numpy", 3), "priority -100", "not 3");
  EXPECT_ERROR(fd::RegistrationError, fd::layer("test.a", {}, true), "reentrant");
}

TEST(Key, BadNamesAreRefused) {
  EXPECT_ERROR(fd::LookupError, fd::key("numpi"), "'numpi'", "'numpy'");
  EXPECT_THROW(fd::layer(""), fd::ValueError);
  EXPECT_THROW(fd::backend("default"), fd::ValueError);
}

// Keys are permanent, so these use them up in a process of their own.
[[noreturn]] void use_up(fd::Key (*make)(const std::string&), std::size_t promised) {
  std::vector<fd::Key> made;
  try {
    while (true) made.push_back(make("limit." + std::to_string(made.size())));
  } catch (const fd::RegistrationError& error) {
    std::fputs(error.what(), stderr);
  }
  const TestOp op("test::last(Tensor x) -> int");
  op.register_kernel<&number<0>>("default");
  op.register_kernel<&number<1>>(made.back());
  const bool last_works = number_from(op, made.back()) == 1 && number_from(op, made.front()) == 0;
  std::fflush(stderr);
  std::_Exit(made.size() >= promised && last_works ? 0 : 1);
}

fd::Key make_layer(const std::string& name) { return fd::layer(name); }
fd::Key make_backend(const std::string& name) { return fd::backend(name); }

TEST(KeyDeathTest, OneTooManyIsAnError) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(use_up(&make_layer, 48), testing::ExitedWithCode(0), "at most 50 layers");
  EXPECT_EXIT(use_up(&make_backend, 1000), testing::ExitedWithCode(0), "at most 1022 backends");
}

TEST(KeySet, ListsKeysInDispatchOrder) {
  const fd::Key b = fd::layer("test.b");
  const fd::Key a = fd::layer("test.a");
  const fd::Key low = fd::layer("test.low", -1);
  const fd::Key high = fd::layer("test.high", 1);
  EXPECT_TRUE(fd::KeySet("dask", low, b, a, high).keys() ==
              (std::vector{high, a, b, low, fd::key("dask")}));
}

TEST(KeySet, HasUnionAndDifference) {
  const fd::Key a = fd::layer("test.a");
  const fd::KeySet both = fd::KeySet(a) | "torch";
  EXPECT_TRUE(both.contains(a) && both.contains("torch"));
  // A backend is an index, and these share bits with that of torch.
  EXPECT_FALSE(both.contains("numpy") || both.contains("scipy.sparse"));
  EXPECT_TRUE(both - "numpy" == both);
  EXPECT_TRUE(both - "torch" == a && both - a == "torch");
  EXPECT_TRUE((both - both).empty());
  EXPECT_FALSE(fd::KeySet(a).backend());
  EXPECT_ERROR(fd::ValueError, both | "jax", "'torch'", "'jax'");
}

TEST(Tag, IsInternedAndKeptByTheOp) {
  EXPECT_TRUE(fd::Tag("view_copy") == fd::Tag::view_copy);
  EXPECT_EQ(fd::Tag("mine").name(), "mine");
  const fd::Op op = fd::define("test::tagged() -> ()", {fd::Tag::pointwise, fd::Tag("mine")});
  EXPECT_TRUE(op.tags().contains(fd::Tag("mine")) && op.tags().contains(fd::Tag::pointwise));
  EXPECT_FALSE(op.tags().contains(fd::Tag::inplace_view));
  op.remove();
}

class Guard : public testing::Test {
 protected:
  Guard() {
    op.register_kernel<&number<0>>("default");
    op.register_kernel<&number<1>>(layer);
  }
  bool is_on() const { return number_from(op) == 1; }

  const fd::Key layer = fd::layer("test.a");
  const TestOp op{"test::guarded(Tensor x) -> int"};
};

TEST_F(Guard, TheInnermostWins) {
  {
    const fd::IncludeGuard outer{layer};
    {
      const fd::ExcludeGuard middle{layer};
      {
        const fd::IncludeGuard inner{layer};
        EXPECT_TRUE(is_on());
        EXPECT_TRUE(fd::local_keys().included == layer && fd::local_keys().excluded.empty());
      }
      EXPECT_FALSE(is_on());
      EXPECT_TRUE(fd::local_keys().included.empty() && fd::local_keys().excluded == layer);
    }
    EXPECT_TRUE(is_on());
  }
  EXPECT_FALSE(is_on());
}

TEST_F(Guard, TheInnermostBackendWins) {
  const fd::IncludeGuard outer{"torch", layer};
  {
    const fd::IncludeGuard inner{"jax"};
    EXPECT_TRUE(fd::local_keys().included == fd::KeySet("jax", layer));
  }
  EXPECT_TRUE(fd::local_keys().included == fd::KeySet("torch", layer));
}

TEST_F(Guard, ExclusionBeatsArgumentsAndTheProcess) {
  EXPECT_EQ(number_from(op, layer), 1);
  fd::enable(layer);
  const fd::ExcludeGuard guard{layer};
  EXPECT_EQ(number_from(op, layer), 0);
  fd::disable(layer);
}

TEST_F(Guard, BelongsToItsThreadUnlikeEnable) {
  {
    const fd::IncludeGuard guard{layer};
    std::thread([&] { EXPECT_FALSE(is_on()); }).join();
  }
  fd::enable(layer);
  std::thread([&] { EXPECT_TRUE(is_on()); }).join();
  fd::disable(layer);
  EXPECT_FALSE(is_on());
}

TEST_F(Guard, BadKeysChangeNothing) {
  EXPECT_ERROR(fd::ValueError, const fd::ExcludeGuard guard(layer, "numpy"), "'numpy'");
  EXPECT_THROW(const fd::IncludeGuard guard(layer, "torch", "jax"), fd::ValueError);
  EXPECT_THROW(const fd::IncludeGuard guard(layer, "no.such"), fd::LookupError);
  EXPECT_THROW(fd::enable("numpy"), fd::ValueError);
  EXPECT_THROW(fd::disable("numpy"), fd::ValueError);
  EXPECT_TRUE(fd::local_keys().included.empty() && fd::local_keys().excluded.empty());
}

}  // namespace
