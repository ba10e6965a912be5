// Parses types and their alias marks.
#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <string>
#include <utility>

#include "core/schema/schema_parser.h"

namespace fastdispatch::inline FASTDISPATCH_ABI::detail {
namespace {

using Kind = Type::Kind;

struct KnownType {
  std::string_view word;
  Kind kind;
  std::string_view name{};  // Type::name; an opaque type is its own word unless this is given
  int parameters = 0;
};

constexpr int kAnyNumber = -1;

// The common ones come first.
constexpr auto kKnownTypes = std::to_array<KnownType>({
    {"Tensor", Kind::Tensor},
    {"int", Kind::Int},
    {"bool", Kind::Bool},
    {"float", Kind::Float},
    {"SymInt", Kind::SymInt},
    {"Scalar", Kind::Scalar},
    {"str", Kind::Str},
    {"complex", Kind::Complex},
    {"SymBool", Kind::SymBool},
    {"SymFloat", Kind::Float, "SymFloat"},
    {"number", Kind::Scalar},
    {"DeviceIndex", Kind::Int},
    {"ConstQuantizerPtr", Kind::Int},
    {"Any", Kind::Opaque},
    {"ScalarType", Kind::Opaque},
    {"Layout", Kind::Opaque},
    {"Device", Kind::Opaque},
    {"MemoryFormat", Kind::Opaque},
    {"Generator", Kind::Opaque},
    {"Dimname", Kind::Opaque},
    {"Storage", Kind::Opaque},
    {"Stream", Kind::Opaque},
    {"QScheme", Kind::Opaque},
    {"Quantizer", Kind::Opaque},
    {"Capsule", Kind::Opaque},
    {"PyObject", Kind::Opaque},
    {"AnyClassType", Kind::Opaque},
    {"AnyEnumType", Kind::Opaque},
    {"NoneType", Kind::Opaque},
    {"None", Kind::Opaque, "NoneType"},
    {"Dict", Kind::Opaque, "", 2},
    {"Future", Kind::Opaque, "", 1},
    {"Await", Kind::Opaque, "", 1},
    {"RRef", Kind::Opaque, "", 1},
    {"Union", Kind::Opaque, "", kAnyNumber},
});

// What people write by habit from C++ and Python: the words in lower case, and the advice.
constexpr auto kHabits = std::to_array<std::pair<std::string_view, std::string_view>>({
    {" int64_t int32_t int64 int32 long size_t unsigned integer ", "Write int."},
    {" double float32 float64 real ", "Write float."},
    {" string string_view char ", "Write str."},
    {" boolean ", "Write bool."},
    {" array ndarray ", "Write Tensor, which stands for any array type."},
    {" object ", "Write Any."},
    {" dtype ", "Write ScalarType."},
    {" intarrayref ", "Write int[]."},
    {" tensorlist ", "Write Tensor[]."},
    {" list sequence vector ", "Write a list of T as T[]."},
    {" optional ", "Write an optional T as T?."},
    {" tuple ", "Write a tuple as (A, B), or use a list, T[]."},
    {" void ", "Write -> () for an op that returns nothing."},
    {" const at c10 std torch ", "Write Tensor, int, float and so on, with no C++ qualifiers."},
});

std::string lower_case(std::string_view word) {
  std::string lower(word);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

FASTDISPATCH_COLD std::string hint_for_unknown_type(std::string_view word, std::string_view ahead) {
  if (ahead.starts_with(':') && !ahead.starts_with("::")) {
    return "The type comes before the name, as in Tensor x.";
  }
  const std::string lower = lower_case(word);
  for (const KnownType& known : kKnownTypes) {
    if (lower_case(known.word) == lower) return "Write " + std::string(known.word) + '.';
  }
  for (const auto& [words, advice] : kHabits) {
    if (words.find(' ' + lower + ' ') != std::string_view::npos) return std::string(advice);
  }
  return "Use Tensor, int, float, bool, str, complex, Scalar or Any, or a class's dotted name.";
}

/// Makes `type` the element of a new Optional or List.
void wrap(Type& type, Kind kind, int fixed_size) {
  auto element = std::make_shared<const Type>(std::move(type));
  type = Type{kind, fixed_size, std::move(element)};
}

class TypeParser {
 public:
  TypeParser(SchemaScanner& in, Argument& argument) : in_(in), argument_(argument) {}

  /// Reads a type that sits `depth` levels down, and returns the depth of its deepest part.
  int parse(Type& type, int depth) {
    check_depth(depth);
    int deepest = parse_base(type, depth);
    while (true) {
      if (at_mark()) parse_mark(type);
      if (in_.peek() != '?' && in_.peek() != '[') return deepest;
      check_depth(++deepest);
      if (in_.peek() == '?') {
        parse_optional(type);
      } else {
        wrap(type, Kind::List, parse_brackets());
      }
    }
  }

 private:
  void check_depth(int depth) const {
    if (depth <= kMaxSchemaDepth) return;
    in_.fail(in_.position(), "the type is nested deeper than the limit of 32",
             "Use Any for a deeply nested value.");
  }

  int parse_base(Type& type, int depth) {
    if (in_.peek() == '(') {
      type.spelling_.name = kTupleName;
      return parse_parameters(type, depth);
    }
    const std::size_t start = in_.position();
    const std::string_view word = in_.accept_name();
    if (word.empty()) in_.fail_expected("a type", "Write a type such as Tensor, int or float[].");
    if (in_.peek() == '.' && !in_.rest().starts_with("...")) {
      parse_class_name(type, word);
      return depth;
    }

    const KnownType& known = find_type(word, start);
    type.kind = known.kind;
    if (!known.name.empty()) {
      type.spelling_.name = known.name;
    } else if (known.kind == Kind::Opaque) {
      type.spelling_.name = word;
    }
    if (known.parameters == 0) return depth;

    const int deepest = in_.peek() == '(' ? parse_parameters(type, depth) : depth;
    const auto count = static_cast<int>(type.spelling_.parameters.size());
    if (known.parameters == kAnyNumber ? count == 0 : count != known.parameters) {
      in_.fail(start, "wrong number of types in parentheses after " + quote_briefly(word),
               "Write Dict(K, V), Union(A, B), Future(T), Await(T) or RRef(T).");
    }
    return deepest;
  }

  const KnownType& find_type(std::string_view word, std::size_t start) const {
    for (const KnownType& known : kKnownTypes) {
      if (known.word == word) return known;
    }
    in_.fail(start, "unknown type " + quote_briefly(word), hint_for_unknown_type(word, in_.rest()));
  }

  void parse_class_name(Type& type, std::string_view first) {
    type.spelling_.name = first;
    while (in_.accept('.')) {
      const std::string_view part = in_.accept_name();
      if (part.empty()) in_.fail_expected("a name", "Write a class as package.module.Class.");
      type.spelling_.name += '.';
      type.spelling_.name += part;
    }
  }

  int parse_parameters(Type& type, int depth) {
    in_.advance(1);
    int deepest = depth;
    while (!in_.accept(')')) {
      deepest = std::max(deepest, parse(type.spelling_.parameters.emplace_back(), depth + 1));
      if (!in_.accept(',') && in_.peek() != ')') {
        in_.fail_expected("',' or ')'", "Only types go here, as in Dict(str, Tensor).");
      }
    }
    return deepest;
  }

  void parse_optional(Type& type) {
    if (type.kind == Kind::Optional) {
      in_.fail(in_.position(), "the type is already optional", "Write one ?.");
    }
    in_.advance(1);
    while (at_mark()) parse_mark(type);  // T?(a!) means T(a!)?, and a second mark is refused
    wrap(type, Kind::Optional, 0);
  }

  /// Reads `[]` or `[N]`, and returns N or 0.
  int parse_brackets() {
    in_.advance(1);
    int size = 0;
    if (is_digit(in_.peek())) {
      const std::string_view ahead = in_.rest();
      const char* end = std::from_chars(ahead.data(), ahead.data() + ahead.size(), size).ptr;
      if (size < 1 || size > kMaxFixedSize) {
        in_.fail(in_.position(), "the N of T[N] is outside the limits of 1 and 1024",
                 "Write T[] for a list of any length.");
      }
      in_.advance(static_cast<std::size_t>(end - ahead.data()));
    }
    if (!in_.accept(']')) in_.fail_expected("']'", "Write a list as int[] or int[2].");
    return size;
  }

  bool at_mark() const { return in_.peek() == '(' || in_.peek() == '!'; }

  void parse_mark(Type& type) {
    std::string& mark = type.spelling_.alias_mark;
    if (!mark.empty()) {
      in_.fail(in_.position(), "the type already has an alias mark",
               "Write Tensor(a!) or Tensor!.");
    }
    if (in_.accept('!')) {
      argument_.is_write = true;
      mark += '!';
      return;
    }
    in_.advance(1);
    const std::string before = parse_sets(true);
    mark += '(';
    mark += before;
    if (in_.accept('!')) {
      argument_.is_write = true;
      mark += '!';
    }
    if (in_.accept("->")) {
      // PyTorch prints Tensor! as Tensor($0! -> ), with no set after the arrow.
      const std::string after = in_.peek() == ')' ? std::string() : parse_sets(false);
      if (after != before) mark += " -> " + after;
    }
    if (!in_.accept(')')) in_.fail_expected("')'", kMarkHint);
    mark += ')';
  }

  /// Reads `a|b`, and returns its canonical text.
  std::string parse_sets(bool record) {
    std::string text(parse_set(record));
    for (std::size_t count = 1; in_.accept('|'); ++count) {
      check_set_count(count);
      text += '|';
      text += parse_set(record);
    }
    return text;
  }

  std::string_view parse_set(bool record) {
    const std::string_view ahead = in_.rest();
    std::string_view set = in_.peek_name();
    if (ahead.starts_with('*')) set = ahead.substr(0, 1);
    if (ahead.starts_with('$')) set = ahead.substr(0, ahead.find_first_not_of("0123456789", 1));
    if (set.empty()) in_.fail_expected("the name of an alias set", kMarkHint);
    auto& sets = argument_.alias_sets;
    if (record && std::find(sets.begin(), sets.end(), set) == sets.end()) {
      check_set_count(sets.size());
      sets.emplace_back(set);
    }
    in_.advance(set.size());
    return set;
  }

  void check_set_count(std::size_t count) const {
    if (count < kMaxSchemaParameters) return;
    in_.fail(in_.position(), "more than the limit of 255 alias sets in one type",
             "Write Tensor(*) for a value that may alias anything.");
  }

  static constexpr std::string_view kMarkHint =
      "Write Tensor(a) for a view, and Tensor(a!) or Tensor! for a value that is written.";

  SchemaScanner& in_;
  Argument& argument_;
};

}  // namespace

void parse_type(SchemaScanner& in, Argument& argument) {
  TypeParser(in, argument).parse(argument.type, 0);
}

}  // namespace fastdispatch::inline FASTDISPATCH_ABI::detail
