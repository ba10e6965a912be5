#include "fastdispatch/schema.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <locale>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fastdispatch/errors.h"

namespace fd = fastdispatch;

namespace {

using TypeKind = fd::Type::Kind;

std::string error_of(std::string_view text) {
  try {
    fd::parse_schema(text);
  } catch (const fd::SchemaError& error) {
    return error.what();
  }
  return "no error";
}

fd::Argument parameter(const std::string& text) {
  return fd::parse_schema("f(" + text + ") -> ()").arguments.at(0);
}

TEST(Schema, ShowsItsParts) {
  const auto schema = fd::parse_schema("ns::f.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)");
  EXPECT_EQ(schema.name, "ns::f");
  EXPECT_EQ(schema.overload, "out");
  ASSERT_EQ(schema.arguments.size(), 2U);
  EXPECT_FALSE(schema.arguments[0].kwarg_only);
  EXPECT_FALSE(schema.arguments[0].is_write);
  EXPECT_TRUE(schema.arguments[1].kwarg_only);
  EXPECT_TRUE(schema.arguments[1].is_write);
  EXPECT_EQ(schema.returns.at(0).alias_sets, std::vector<std::string>{"a"});
}

TEST(Schema, SuffixesWrapTheTypeFromLeftToRight) {
  const fd::Type type = parameter("Tensor(a)?[3] x").type;
  ASSERT_EQ(type.kind, TypeKind::List);
  EXPECT_EQ(type.fixed_size, 3);
  ASSERT_EQ(type.element->kind, TypeKind::Optional);
  EXPECT_EQ(type.element->element->kind, TypeKind::Tensor);
  EXPECT_EQ(fd::to_string(type), "Tensor?[3]");
}

TEST(Schema, PyTorchsOtherTypesHaveAKind) {
  EXPECT_EQ(parameter("SymFloat x").type.kind, TypeKind::Float);
  EXPECT_EQ(parameter("DeviceIndex x").type.kind, TypeKind::Int);
  for (const std::string name : {"Any", "Device", "Dict(str, Tensor)", "(int, int)", "a.b.C"}) {
    const fd::Type type = parameter(name + " x").type;
    EXPECT_EQ(type.kind, TypeKind::Opaque) << name;
    EXPECT_EQ(fd::to_string(type), name);
  }
}

TEST(Schema, RecordsWhichListIsVariadic) {
  const fd::Schema schema = fd::parse_schema("f(int a, ...) -> ()");
  EXPECT_TRUE(schema.variadic_arguments);
  EXPECT_FALSE(schema.variadic_returns);
  EXPECT_TRUE(fd::parse_schema("f() -> ...").variadic_returns);
}

TEST(Schema, DefaultsAreStoredConverted) {
  const auto default_of = [](const char* text) {
    return parameter(text).default_value.value_or(fd::Value());
  };
  EXPECT_EQ(default_of("float? x=1").kind(), fd::Value::Kind::Float);
  EXPECT_EQ(default_of("int x=Mean").to<std::int64_t>(), 1);
  EXPECT_EQ(default_of("int[2] k=3").to<std::vector<std::int64_t>>(),
            (std::vector<std::int64_t>{3, 3}));
  EXPECT_FALSE(parameter("int? x").default_value.has_value());
}

TEST(Schema, BytesThatAreNotUtf8AreRefusedAndNeverQuoted) {
  for (const std::string bad :
       {"\xFF", "\x80", "\xC3", "\xC0\x80", "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    const std::string error = error_of("f(str s='" + bad);
    EXPECT_NE(error.find("column 10: the text holds"), std::string::npos) << error;
    EXPECT_EQ(error.find(bad[0]), std::string::npos);
  }
}

TEST(Schema, EveryTruncationIsRefusedWithoutReadingPastTheEnd) {
  const std::string_view text =
      R"(ns::f.o(Tensor(a|b! -> *)[2]? x, a.B c, complex z=1e+5-2j, str s="\n\001") -> (int, ...))";
  EXPECT_EQ(error_of(text), "no error");
  for (std::size_t size = 0; size < text.size(); ++size) {
    // No spare byte after it, for the address sanitizer.
    const std::vector<char> exact(text.begin(), text.begin() + static_cast<std::ptrdiff_t>(size));
    EXPECT_TRUE(error_of({exact.data(), size}).starts_with("invalid schema at column")) << size;
  }
}

TEST(Schema, NumbersIgnoreTheLocale) {
  struct DecimalComma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global({std::locale::classic(), new DecimalComma});
  const std::string text = "f(float x=1234.5, int n=1234) -> ()";
  EXPECT_EQ(fd::to_string(fd::parse_schema(text)), text);
  std::locale::global(before);
}

}  // namespace
