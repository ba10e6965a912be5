// The outline of a schema: its name, parameters and returns.
#include "core/schema/schema_parser.h"

#include <algorithm>
#include <string>
#include <vector>

namespace fastdispatch::inline FASTDISPATCH_ABI {
namespace detail {
namespace {

constexpr std::string_view kOutline = "A schema looks like ns::name(Tensor x, int n=1) -> Tensor.";

std::string_view expect_name(SchemaScanner& in, std::string_view what, std::string_view hint) {
  const std::string_view name = in.accept_name();
  if (name.empty()) in.fail_expected(what, hint);
  return name;
}

void parse_op_name(SchemaScanner& in, Schema& schema) {
  schema.name = expect_name(in, "the op's name", kOutline);
  if (in.accept("::")) {
    schema.name += "::";
    schema.name += expect_name(in, "the op's name", kOutline);
  }
  if (in.accept('.')) {
    schema.overload = expect_name(in, "the overload's name", "Write it as ns::name.overload.");
    if (in.peek() == ':' || in.peek() == '.') {
      in.fail(in.position(), "an op's name has one namespace, and one dot before its overload",
              "Join the parts of a package's name with _, as in my_lib::name.overload.");
    }
  }
}

Argument& add_argument(const SchemaScanner& in, std::vector<Argument>& list, const char* what) {
  if (list.size() == kMaxSchemaParameters) {
    in.fail(in.position(), std::string("more than the limit of 255 ") + what,
            "Group related values in a list, such as Tensor[].");
  }
  return list.emplace_back();
}

void parse_parameter(SchemaScanner& in, std::vector<Argument>& parameters, bool kwarg_only) {
  Argument& parameter = add_argument(in, parameters, "parameters");
  parameter.kwarg_only = kwarg_only;
  parse_type(in, parameter);
  const std::size_t name_position = in.position();
  parameter.name =
      expect_name(in, "the parameter's name", "Write a type and then a name, as in int[] dims.");
  if (in.accept('=')) parse_default(in, parameter);

  const auto same_name = [&](const Argument& other) { return other.name == parameter.name; };
  if (std::any_of(parameters.begin(), parameters.end() - 1, same_name)) {
    in.fail(name_position, "the parameter name " + quote_briefly(parameter.name) + " is repeated",
            "Give each parameter its own name.");
  }
}

/// Reads items up to the closing parenthesis, and says whether the last was `...`.
template <class ParseItem>
bool parse_items(SchemaScanner& in, ParseItem parse_item) {
  while (!in.accept(')')) {
    if (in.accept("...")) {
      in.accept(',');
      if (!in.accept(')')) in.fail_expected("')'", "Nothing may follow ... in a list.");
      return true;
    }
    parse_item();
    if (!in.accept(',') && in.peek() != ')') in.fail_expected("',' or ')'", kOutline);
  }
  return false;
}

/// A guess at the length of the list ahead, which saves moving its items as it grows.
std::size_t count_items(std::string_view ahead) {
  const auto commas = static_cast<std::size_t>(std::count(ahead.begin(), ahead.end(), ','));
  return std::min(commas + 1, kMaxSchemaParameters);
}

void parse_parameters(SchemaScanner& in, Schema& schema) {
  if (!in.accept('(')) in.fail_expected("'('", kOutline);
  schema.arguments.reserve(count_items(in.rest()));
  bool kwarg_only = false;
  schema.variadic_arguments = parse_items(in, [&] {
    const std::size_t start = in.position();
    if (!in.accept('*')) {
      parse_parameter(in, schema.arguments, kwarg_only);
    } else if (in.peek() == '*' || !in.peek_name().empty()) {
      in.fail(start, "a schema has no *args or **kwargs",
              "Take a list, such as Tensor[] args. A * followed by a comma starts the "
              "keyword-only parameters.");
    } else if (kwarg_only) {
      in.fail(start, "'*' is repeated", "One * makes every later parameter keyword-only.");
    } else {
      kwarg_only = true;
    }
  });
}

void parse_returns(SchemaScanner& in, Schema& schema) {
  if (!in.accept("->")) {
    in.fail_expected("'->'", "End with the returns: -> Tensor, -> (Tensor, int), or -> ().");
  }
  const auto parse_return = [&] {
    Argument& result = add_argument(in, schema.returns, "returns");
    parse_type(in, result);
    result.name = in.accept_name();
  };
  if (in.accept("...")) {
    schema.variadic_returns = true;
  } else if (in.accept('(')) {
    if (in.peek() != ')') schema.returns.reserve(count_items(in.rest()));
    schema.variadic_returns = parse_items(in, parse_return);
  } else {
    parse_return();
  }
}

}  // namespace
}  // namespace detail

Schema parse_schema(std::string_view text) {
  detail::SchemaScanner in(text);
  Schema schema;
  detail::parse_op_name(in, schema);
  detail::parse_parameters(in, schema);
  detail::parse_returns(in, schema);
  if (!in.at_end()) {
    in.fail_expected("the end of the schema",
                     "Nothing follows the returns. Several go in parentheses: -> (Tensor, int).");
  }
  return schema;
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI
