// An op's signature, in PyTorch's schema language.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "fastdispatch/value.h"

namespace fastdispatch::inline FASTDISPATCH_ABI {

struct Type;

namespace detail {

/// What only the printer needs of a type.
struct Spelling {
  std::string name;                // where the kind does not give it: "Device", "SymFloat", "Dict"
  std::vector<Type> parameters;    // of a Dict(K, V), a tuple and the like
  std::string alias_mark;          // written at this level: "!", "(a!)", "(a -> *)"
  bool has_whole_default = false;  // PyTorch prints `float? p=1` without a point
};

}  // namespace detail

struct Type {
  using Kind = detail::TypeKind;

  Kind kind = Kind::Opaque;
  int fixed_size = 0;                   // the N of T[N], or 0
  std::shared_ptr<const Type> element;  // of an Optional or a List
  detail::Spelling spelling_{};
};

/// A parameter or a return.
struct Argument {
  std::string name;
  Type type;
  std::optional<Value> default_value;
  bool kwarg_only = false;
  bool is_write = false;
  std::vector<std::string> alias_sets;  // of every level of the type, in the order written
};

struct Schema {
  std::string name;  // with its namespace, if it has one
  std::string overload;
  std::vector<Argument> arguments;
  std::vector<Argument> returns;
  bool variadic_arguments = false;  // `...`
  bool variadic_returns = false;
};

/// Throws SchemaError with the column and a hint.
FASTDISPATCH_API Schema parse_schema(std::string_view text);

/// The canonical text.
FASTDISPATCH_API std::string to_string(const Schema& schema);

/// A parameter or return as its schema prints it, such as "Tensor(a!) out".
FASTDISPATCH_API std::string to_string(const Argument& argument);

/// The type without its alias marks, such as "Tensor[]".
FASTDISPATCH_API std::string to_string(const Type& type);

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
