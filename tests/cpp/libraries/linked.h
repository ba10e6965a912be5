// A shared library that the tests link: it registers itself, and has guards and calls of its own.
#pragma once

#include <fastdispatch/fastdispatch.h>

#include <cstdint>
#include <functional>

#if defined(_WIN32) && defined(linked_EXPORTS)
#define LINKED_API __declspec(dllexport)
#elif defined(_WIN32)
#define LINKED_API __declspec(dllimport)
#else
#define LINKED_API __attribute__((visibility("default")))
#endif

namespace linked {

LINKED_API void run_including(fastdispatch::Key key, const std::function<void()>& action);
LINKED_API std::int64_t call(const fastdispatch::Op& op, const fastdispatch::Tensor& x);

}  // namespace linked
