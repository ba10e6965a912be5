// The ABI version, symbol visibility and compiler hints.
#pragma once

#include <string>  // for the standard library's macros

// Covers every layout and inline function in these headers. Raise it when one changes.
#ifndef FASTDISPATCH_ABI_VERSION
#define FASTDISPATCH_ABI_VERSION 2
#endif

#define FASTDISPATCH_DETAIL_PASTE(a, b) a##b
#define FASTDISPATCH_DETAIL_JOIN(a, b) FASTDISPATCH_DETAIL_PASTE(a, b)
#define FASTDISPATCH_DETAIL_QUOTE(a) #a
#define FASTDISPATCH_DETAIL_TEXT(a) FASTDISPATCH_DETAIL_QUOTE(a)

// Strings and containers cross these headers, so both sides must lay them out alike.
#if defined(_LIBCPP_VERSION)
#define FASTDISPATCH_DETAIL_STDLIB FASTDISPATCH_DETAIL_JOIN(_libcxx_abi_, _LIBCPP_ABI_VERSION)
#elif defined(_MSVC_STL_VERSION)
#define FASTDISPATCH_DETAIL_STDLIB \
  FASTDISPATCH_DETAIL_JOIN(_msvc_iterator_debug_level_, _ITERATOR_DEBUG_LEVEL)
#elif defined(__GLIBCXX__) && !_GLIBCXX_USE_CXX11_ABI
#define FASTDISPATCH_DETAIL_STDLIB _cxx11_abi_0
#else
#define FASTDISPATCH_DETAIL_STDLIB
#endif

#if defined(__GLIBCXX__) && defined(_GLIBCXX_DEBUG)
#define FASTDISPATCH_DETAIL_STDLIB_MODE _glibcxx_debug
#elif defined(_MSVC_STL_VERSION) && defined(_DEBUG)
#define FASTDISPATCH_DETAIL_STDLIB_MODE _debug_runtime
#else
#define FASTDISPATCH_DETAIL_STDLIB_MODE
#endif

// The ABI tag, such as v2 or v2_glibcxx_debug. It names the inline namespace, so code with another
// tag does not link, and the linker's message shows why.
#define FASTDISPATCH_ABI                                     \
  FASTDISPATCH_DETAIL_JOIN(                                  \
      FASTDISPATCH_DETAIL_JOIN(v, FASTDISPATCH_ABI_VERSION), \
      FASTDISPATCH_DETAIL_JOIN(FASTDISPATCH_DETAIL_STDLIB, FASTDISPATCH_DETAIL_STDLIB_MODE))

#if !defined(_WIN32)
#define FASTDISPATCH_API __attribute__((visibility("default")))
#elif defined(FASTDISPATCH_BUILDING_LIBRARY)
#define FASTDISPATCH_API __declspec(dllexport)
#else
#define FASTDISPATCH_API __declspec(dllimport)
#endif

// For classes that are thrown or derived from. Windows matches their types by name.
#if defined(_WIN32)
#define FASTDISPATCH_VISIBLE
#else
#define FASTDISPATCH_VISIBLE __attribute__((visibility("default")))
#endif

// A DLL cannot export a thread_local.
#if defined(_WIN32) && !defined(FASTDISPATCH_TLS_ACCESSOR)
#define FASTDISPATCH_TLS_ACCESSOR
#endif

#if defined(_MSC_VER) && !defined(__clang__)
#define FASTDISPATCH_INLINE __forceinline
#define FASTDISPATCH_INLINE_LAMBDA
#define FASTDISPATCH_NOINLINE __declspec(noinline)
#define FASTDISPATCH_ASSUME(fact) __assume(fact)
#define FASTDISPATCH_COLD
#else
#define FASTDISPATCH_INLINE inline __attribute__((always_inline))
#define FASTDISPATCH_INLINE_LAMBDA __attribute__((always_inline))
#define FASTDISPATCH_NOINLINE __attribute__((noinline))
#define FASTDISPATCH_ASSUME(fact) ((fact) ? void() : __builtin_unreachable())
#define FASTDISPATCH_COLD __attribute__((cold))
#endif
