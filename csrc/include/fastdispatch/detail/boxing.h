// Moves typed arguments and results onto and off a Stack, and makes a C++ function's entries.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "fastdispatch/detail/signature.h"
#include "fastdispatch/detail/table.h"
#include "fastdispatch/stack.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {

template <class T>
FASTDISPATCH_INLINE Word keys_in(const T& argument) {
  if constexpr (std::is_same_v<T, Tensor>) {
    if (!argument) [[unlikely]]
      throw_null_tensor();
    return impl_of(argument)->keys;
  } else if constexpr (kIsOptional<T>) {
    return argument ? keys_in(*argument) : 0;
  } else if constexpr (kIsVector<T>) {
    Word keys = 0;
    for (const auto& item : argument) keys = merge(keys, keys_in<typename T::value_type>(item));
    return keys;
  } else {
    return 0;
  }
}

inline Word keys_in_all() noexcept { return 0; }

template <class First, class... Rest>
FASTDISPATCH_INLINE Word keys_in_all(const First& first, const Rest&... rest) {
  Word keys = keys_in(first);
  ((keys = std::is_arithmetic_v<Rest> ? keys : merge(keys, keys_in(rest))), ...);
  return keys;
}

template <class T>
FASTDISPATCH_INLINE void push_argument(Stack& stack, const T& argument) {
  if constexpr (std::is_same_v<T, Tensor>) {
    Borrow::push(stack, argument);
  } else if constexpr (kIsOptional<T>) {
    argument ? push_argument(stack, *argument) : stack.push(std::nullopt);
  } else {
    stack.push(argument);
  }
}

template <class T>
FASTDISPATCH_INLINE decltype(auto) read_argument(Value& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    FASTDISPATCH_ASSUME(value.is_tensor());  // the stack was checked against the schema
    return value.tensor();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.string();
  } else if constexpr (std::is_same_v<T, Value>) {
    return std::as_const(value);
  } else {
    return value.to<T>();
  }
}

template <class R>
FASTDISPATCH_INLINE void push_results(Stack& stack, R result) {
  stack.push(std::move(result));
}

template <class... R>
void push_results(Stack& stack, std::tuple<R...> results) {
  std::apply([&](R&... each) { (stack.push(std::move(each)), ...); }, results);
}

template <class R>
FASTDISPATCH_INLINE R take_results(Stack& stack, std::type_identity<R>) {
  return stack.pop<R>();
}

inline void take_results(Stack&, std::type_identity<void>) {}

template <class... R>
std::tuple<R...> take_results(Stack& stack, std::type_identity<std::tuple<R...>>) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::tuple<R...>{std::move(stack.begin()[kIndex]).template to<R>()...};
  }(std::index_sequence_for<R...>{});
}

/// The boxed entry of every typed kernel with one signature. Sharing it keeps libraries small.
template <class R, class Indices, class... P>
struct Unboxer;

template <class R, std::size_t... kIndex, class... P>
struct Unboxer<R, std::index_sequence<kIndex...>, P...> {
  static bool call(const Op&, Stack& stack, const Step& step, Word) {
    [[maybe_unused]] Value* const arguments = stack.begin();
    const auto typed = reinterpret_cast<TypedEntry<R, P...>>(step.typed);
    Result<R> result;
    if (!typed(result, read_argument<P>(arguments[kIndex])...)) return false;
    FASTDISPATCH_ASSUME(stack.end() == arguments + sizeof...(P) && stack.begin() == arguments);
    stack.clear();
    if constexpr (!std::is_void_v<R>) push_results(stack, result.take());
    return true;
  }
};

/// One way to call a kernel.
struct Entry {
  const char* signature = nullptr;  // null for a boxed kernel, which fits every schema
  TypedFunction typed = nullptr;
  BoxedFunction boxed = nullptr;
};

/// A function that returns std::optional<T> or bool either gives that as its result or uses it to
/// decline. Only the schema can say which, so both entries are made.
struct Entries {
  Entry plain;
  Entry declining;
};

template <auto kFunction, class R, class... P>
bool call_plain(Result<R>& result, Passed<P>... arguments) {
  result.fill([&]() -> R { return kFunction(arguments...); });
  return true;
}

template <auto kFunction, class R, class... P>
bool call_declining([[maybe_unused]] Result<R>& result, Passed<P>... arguments) {
  auto outcome = kFunction(arguments...);
  if (!outcome) return false;
  if constexpr (!std::is_void_v<R>) result.fill([&] { return std::move(*outcome); });
  return true;
}

template <auto kFunction>
bool call_boxed_function(const Op& op, Stack& stack, const Step&, Word) {
  return kFunction(op, stack);
}

template <class R, class... P>
Entry make_entry(TypedEntry<R, P...> typed) {
  return {kSignature<R, P...>, reinterpret_cast<TypedFunction>(typed),
          &Unboxer<R, std::index_sequence_for<P...>, P...>::call};
}

template <class T>
inline constexpr bool kIsOptionalTuple = false;
template <class... T>
inline constexpr bool kIsOptionalTuple<std::optional<std::tuple<T...>>> = true;

template <auto kFunction, class Returned, class... Declared>
Entries typed_entries(Returned (*)(Declared...)) {
  using R = std::remove_cvref_t<Returned>;
  Entries entries;
  if constexpr (!kIsOptionalTuple<R>) {
    entries.plain =
        make_entry<R, Owned<Declared>...>(&call_plain<kFunction, R, Owned<Declared>...>);
  }
  if constexpr (kIsOptional<R>) {
    using Inner = typename R::value_type;
    entries.declining = make_entry<Inner, Owned<Declared>...>(
        &call_declining<kFunction, Inner, Owned<Declared>...>);
  } else if constexpr (std::is_same_v<R, bool>) {
    entries.declining =
        make_entry<void, Owned<Declared>...>(&call_declining<kFunction, void, Owned<Declared>...>);
  }
  return entries;
}

template <auto kFunction>
inline constexpr bool kIsBoxed =
    std::is_convertible_v<decltype(kFunction), bool (*)(const Op&, Stack&)>;

template <auto kFunction>
Entries entries_of() {
  if constexpr (kIsBoxed<kFunction>) {
    return {.plain = {.boxed = &call_boxed_function<kFunction>}, .declining = {}};
  } else {
    return typed_entries<kFunction>(+kFunction);
  }
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
