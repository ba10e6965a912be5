// Maps C++ signatures to schemas.
//
// Each schema type has one C++ type, so a kernel and a caller that both match the schema match each
// other, and a typed call needs no check. A signature is spelled as a short code: "T?f>T" is
// (Tensor, float?) -> Tensor.
#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "fastdispatch/value.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

template <char... kLetters>
struct Code {
  static constexpr char text[] = {kLetters..., '\0'};
};

template <char... kLeft, char... kRight>
Code<kLeft..., kRight...> operator+(Code<kLeft...>, Code<kRight...>);

template <class T, char kLetter>
struct Leaf {
  using type = T;
  using code = Code<kLetter>;
};

/// `type` is the C++ type of the schema type that T stands for.
template <class T>
struct Canonical {
  static_assert(sizeof(T) == 0,
                "use fd::Tensor, bool, std::int64_t, double, std::complex<double>, std::string, "
                "fd::Value, or a std::optional or std::vector of those");
};
// clang-format off
template <> struct Canonical<Tensor> : Leaf<Tensor, 'T'> {};
template <> struct Canonical<bool> : Leaf<bool, 'b'> {};
template <> struct Canonical<std::int64_t> : Leaf<std::int64_t, 'i'> {};
template <> struct Canonical<double> : Leaf<double, 'f'> {};
template <> struct Canonical<std::complex<double>> : Leaf<std::complex<double>, 'c'> {};
template <> struct Canonical<std::string> : Leaf<std::string, 's'> {};
template <> struct Canonical<std::string_view> : Canonical<std::string> {};
template <> struct Canonical<Value> : Leaf<Value, 'v'> {};
// clang-format on
template <class T>
struct Canonical<std::optional<T>> {
  using type = std::optional<typename Canonical<T>::type>;
  using code = decltype(Code<'?'>{} + typename Canonical<T>::code{});
};
template <class T>
struct Canonical<std::vector<T>> {
  using type = std::vector<typename Canonical<T>::type>;
  using code = decltype(Code<'['>{} + typename Canonical<T>::code{});
};
template <class T>
struct Canonical<std::span<const T>> : Canonical<std::vector<T>> {};

template <class T>
using Owned = typename Canonical<std::remove_cvref_t<T>>::type;

/// How an Owned type is passed.
template <class T>
using Passed = std::conditional_t<std::is_arithmetic_v<T>, T, const T&>;

template <class... T>
using Codes = decltype((Code<>{} + ... + typename Canonical<T>::code{}));

template <class R>
struct Results {
  static_assert(std::is_same_v<R, Owned<R>>, "a result must own its memory");
  using code = Codes<R>;
};
template <>
struct Results<void> {
  using code = Code<>;
};
template <class... R>
struct Results<std::tuple<R...>> {
  static_assert(sizeof...(R) > 1, "a tuple stands for two results or more");
  static_assert((std::is_same_v<R, Owned<R>> && ...), "a result must own its memory");
  using code = Codes<R...>;
};

/// Room for a kernel's result. Returning a std::optional instead makes the caller wait for a load
/// that spans two stores, which costs more than the rest of a call.
template <class R>
union Result {
  Result() noexcept {}  // NOLINT(modernize-use-equals-default): a union's would be deleted
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;
  ~Result() {}  // NOLINT(modernize-use-equals-default)

  template <class Make>
  FASTDISPATCH_INLINE void fill(const Make& make) {
    new (&value) R(make());
  }

  /// Exactly once after `fill`.
  FASTDISPATCH_INLINE R take() {
    R taken = std::move(value);
    value.~R();
    return taken;
  }

  R value;
};

template <>
union Result<void> {
  template <class Make>
  FASTDISPATCH_INLINE void fill(const Make& make) {
    make();
  }
  void take() {}
};

/// Fills the result and returns true, or declines.
template <class R, class... P>
using TypedEntry = bool (*)(Result<R>&, Passed<P>...);

template <class R, class... P>
inline constexpr const char* kSignature =
    decltype(Codes<P...>{} + Code<'>'>{} + typename Results<R>::code{})::text;

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
