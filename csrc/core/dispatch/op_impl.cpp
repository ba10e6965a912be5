#include "core/dispatch/op_impl.h"

#include "core/base/text.h"
#include "core/dispatch/boxed_check.h"
#include "core/dispatch/shortcuts.h"
#include "core/keys/tags.h"
#include "fastdispatch/errors.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

std::string code_of(const Type& type) {
  switch (type.kind) {
    case Type::Kind::Tensor: return "T";
    case Type::Kind::Bool:
    case Type::Kind::SymBool: return "b";
    case Type::Kind::Int:
    case Type::Kind::SymInt: return "i";
    case Type::Kind::Float: return "f";
    case Type::Kind::Complex: return "c";
    case Type::Kind::Str: return "s";
    case Type::Kind::Optional: return code_of(*type.element).insert(0, 1, '?');
    case Type::Kind::List: return code_of(*type.element).insert(0, 1, '[');
    default: return "v";
  }
}

std::string signature_of(const Schema& schema) {
  std::string code;
  for (const Argument& argument : schema.arguments) code += code_of(argument.type);
  code += '>';
  for (const Argument& result : schema.returns) code += code_of(result.type);
  return code;
}

std::string take_type(std::string_view& code) {
  const char letter = code.front();
  code.remove_prefix(1);
  switch (letter) {
    case 'T': return "fd::Tensor";
    case 'b': return "bool";
    case 'i': return "std::int64_t";
    case 'f': return "double";
    case 'c': return "std::complex<double>";
    case 's': return "std::string";
    case '?': return concat("std::optional<", take_type(code), ">");
    case '[': return concat("std::vector<", take_type(code), ">");
    default: return "fd::Value";
  }
}

std::vector<std::string> types_in(std::string_view code) {
  std::vector<std::string> types;
  while (!code.empty()) types.push_back(take_type(code));
  return types;
}

std::vector<BoxedSlot> slots_of(const std::vector<Argument>& arguments) {
  std::vector<BoxedSlot> slots;
  slots.reserve(arguments.size());
  for (const Argument& each : arguments) {
    const KindMask kinds = as_is(each.type);
    const bool takes_tensor = ((kinds >> static_cast<unsigned>(Value::Kind::Tensor)) & 1U) != 0;
    slots.push_back({kinds, has_keys(each.type), takes_tensor && has_keys(each.type)});
  }
  return slots;
}

std::string checked_name(const Schema& schema) {
  std::string name = schema.overload.empty() ? schema.name : schema.name + "." + schema.overload;
  if (schema.name.find("::") == std::string::npos) {
    throw SchemaError(
        concat("the op ", in_quotes(name), " needs a namespace, as in ",
               schema.overload.empty() ? "mylib::" + name : schema.name + "::" + schema.overload));
  }
  if (schema.variadic_arguments || schema.variadic_returns) {
    throw SchemaError(concat(schema.name, " cannot be defined with '...': ",
                             "name each parameter and return, or take a list"));
  }
  return name;
}

}  // namespace

OpImpl::OpImpl(Schema parsed, TagSet tags, Origin origin)
    : schema(std::move(parsed)),
      name(checked_name(schema)),
      tags(with_implied_tags(tags)),
      origin(std::move(origin)),
      signature(signature_of(schema)),
      argument_slots(slots_of(schema.arguments)),
      return_slots(slots_of(schema.returns)),
      handle_(Access::make<Op>(this, 0U)) {
  own_handle = &handle_;
  close_shortcuts(shortcuts);
}

bool has_keys(const Type& type) noexcept {
  return type.kind == Type::Kind::Tensor ||
         ((type.kind == Type::Kind::Optional || type.kind == Type::Kind::List) &&
          has_keys(*type.element));
}

std::string describe_signature(std::string_view code) {
  const std::size_t arrow = code.find('>');
  const std::vector<std::string> results = types_in(code.substr(arrow + 1));
  std::string result = results.empty() ? "void" : join(results);
  if (results.size() > 1) result = concat("std::tuple<", result, ">");
  return concat(result, "(", join(types_in(code.substr(0, arrow))), ")");
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
