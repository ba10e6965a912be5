// The loop that every native side runs in.
#pragma once

#include <cstdint>

#define BENCH_EXPORT __attribute__((visibility("default")))

// A loop for harness/native.py: it does its work n times and returns the sum of the results.
#define BENCH_LOOP(name) extern "C" BENCH_EXPORT std::int64_t name(std::int64_t n)

namespace bench {

// The compiler must assume that any memory is read and written here.
inline void barrier() { asm volatile("" ::: "memory"); }

// The compiler must also assume that this object is.
template <class T>
void escape(T& object) {
  asm volatile("" : : "r"(&object) : "memory");
}

template <class Work>
std::int64_t sum_of(std::int64_t n, Work work) {
  std::int64_t sum = 0;
  for (std::int64_t i = 0; i < n; ++i) {
    sum += work();
    barrier();
  }
  return sum;
}

// Defined by each library of kernels: how often its boxed fallback ran since the last time asked.
BENCH_EXPORT std::int64_t take_fallback_count();

}  // namespace bench
