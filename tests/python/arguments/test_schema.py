"""The schema language, through fd.parse_schema."""

import copy
import math
import pickle
import random
import re

import pytest

import fastdispatch as fd


def parameter(text):
    return fd.parse_schema(f"ns::f({text}) -> ()").arguments[-1]


def error_of(text):
    with pytest.raises(fd.SchemaError) as caught:
        fd.parse_schema(text)
    return str(caught.value)


AS_TYPED = [
    (
        "ns::f(Tensor! out, Tensor !other, Tensor!? x=None, int!? n=None) -> ()",
        "ns::f(Tensor! out, Tensor! other, Tensor!? x=None, int!? n=None) -> ()",
    ),
    (
        (
            "ns::f(Tensor[]! a, Tensor(a!)[] b, Tensor[](c!) c, Tensor(d->*) d, Tensor(e|f) e)"
            " -> Tensor(d)[]"
        ),
        (
            "ns::f(Tensor[]! a, Tensor(a!)[] b, Tensor[](c!) c, Tensor(d -> *) d, Tensor(e|f) e)"
            " -> Tensor(d)[]"
        ),
    ),
    (
        (
            r'ns::f.out(Tensor x, int[2] k=1, int[] dims=[], *, float lo=-inf, str sep="é,\"",'
            " Tensor(a!) out,) -> Tensor(a!)"
        ),
        (
            r'ns::f.out(Tensor x, int[2] k=1, int[] dims=[], *, float lo=-inf, str sep="é,\"",'
            " Tensor(a!) out) -> Tensor(a!)"
        ),
    ),
    (
        (
            "ns::f(Tensor x, float from=0, float lambda=1e-05, SymFloat s=1.0)"
            " -> (Tensor values, Tensor indices)"
        ),
        (
            "ns::f(Tensor x, float from=0., float lambda=1.0000000000000001e-05, SymFloat s=1.)"
            " -> (Tensor values, Tensor indices)"
        ),
    ),
    (
        (
            "ns::f(Tensor x, int reduction=Mean, ScalarType dtype=long, *,"
            " MemoryFormat m=contiguous_format) -> str[]"
        ),
        "ns::f(Tensor x, int reduction=1, ScalarType dtype=4, *, MemoryFormat m=0) -> str[]",
    ),
    ("f(Tensor?(a!) x, Tensor?! y) -> (Tensor,)", "f(Tensor(a!)? x, Tensor!? y) -> Tensor"),
    ("f(Tensor($0! -> ) x) -> ((int,int))", "f(Tensor($0! -> ) x) -> ((int, int))"),
    ("f(Dict(str,Tensor[])? d, a.b.C c) -> ()", "f(Dict(str, Tensor[])? d, a.b.C c) -> ()"),
    ("f(int[] a=[1,1], int[3] b=[1,1]) -> ()", "f(int[] a=[1, 1], int[3] b=[1, 1]) -> ()"),
    ("f(SymInt[2] a=1, int[1] b=1) -> ()", "f(SymInt[2] a=[1, 1], int[1] b=[1]) -> ()"),
    ("f(int? a=None, int b, int c=0x10) -> ()", "f(int? a=None, int b, int c=16) -> ()"),
    ("f(int a,...)->...", "f(int a, ...) -> ..."),
    ("größe::距離(Tensor α) -> Tensor", "größe::距離(Tensor α) -> Tensor"),  # noqa: RUF001
]
TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|->|::|\.\.\.|0x\w+|\d[\d.]*(?:e-\d+)?|[\w$]+|\S')


@pytest.mark.parametrize(("typed", "canonical"), AS_TYPED)
def test_a_schema_prints_in_canonical_form(typed, canonical):
    assert str(fd.parse_schema(typed)) == canonical
    assert str(fd.parse_schema(canonical)) == canonical


@pytest.mark.parametrize("space", [" ", "\t", "\r\n", "\xa0", "\u3000", " \\\n", " # note, (é\n"])
@pytest.mark.parametrize(("typed", "canonical"), AS_TYPED)
def test_spacing_and_a_byte_order_mark_change_nothing(typed, canonical, space):
    spaced = "\ufeff" + space + space.join(TOKEN.findall(typed)) + space
    assert str(fd.parse_schema(spaced)) == canonical


def test_a_schema_shows_its_parts():
    schema = fd.parse_schema("ns::f.out(Tensor x, int? n=None, *, Tensor(b|a!)[] out) -> int size")
    assert (schema.name, schema.overload) == ("ns::f", "out")
    assert [
        (a.name, a.type, a.has_default, a.default, a.kwarg_only, a.is_write, a.alias_sets)
        for a in schema.arguments + schema.returns
    ] == [
        ("x", "Tensor", False, None, False, False, ()),
        ("n", "int?", True, None, False, False, ()),
        ("out", "Tensor[]", False, None, True, True, ("b", "a")),
        ("size", "int", False, None, False, False, ()),
    ]


def test_a_bare_mark_is_a_write_in_no_alias_set():
    out = parameter("Tensor! out")
    assert (out.type, out.is_write, out.alias_sets) == ("Tensor", True, ())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("float x=1", 1.0),
        ("float? x=1", 1.0),
        ("float x=-0.0", -0.0),
        ("float x=.5", 0.5),
        ("float x=5e-324", 5e-324),
        ("float x=100000000000000000000", 1e20),
        ("float x=nan", math.nan),
        ("Scalar x=1", 1),
        ("Scalar x=1.", 1.0),
        ("Scalar x=true", True),
        ("Scalar x=1-2.5j", 1 - 2.5j),
        ("complex x=2", 2 + 0j),
        ("complex x=infj", complex(0, math.inf)),
        ("int x=-9223372036854775808", -(2**63)),
        ("int x=0xFF", 255),
        ("int x=0X1e5", 0x1E5),
        ("SymInt? x=-0x8000000000000000", -(2**63)),
        ("int[] x=[0xa, -0xB]", (10, -11)),
        ("int x=010", 10),
        ("Scalar x=0xE", 14),
        ("float x=0x10", 16.0),
        ("float x=-0x1.8p-1", -0.75),
        ("float x=0x10000000000000000", 2.0**64),
        ("float x=1.E+2", 100.0),
        ("ScalarType? x=bfloat16", 15),
        ("int x=True", 1),
        ("int[2] x=1", (1, 1)),
        ("int[2]? x=3", (3, 3)),
        ("int[2] x=[1, 2, 3,]", (1, 2, 3)),
        ("float[2] x=1", (1.0, 1.0)),
        ("int?[][] x=[[1, None], []]", ((1, None), ())),
        ("str[] x=['a', \"b\"]", ("a", "b")),
        (r"str x='#\n\'\\\001\303\251'", "#\n'\\\x01é"),
        ('Device x="cpu"', "cpu"),
        ("Tensor x=None", None),
    ],
)
def test_a_default_is_converted_to_its_type_and_survives_printing(text, value):
    parsed = parameter(text)
    assert repr(parsed.default) == repr(value)
    assert repr(parameter(str(parsed)).default) == repr(value)


def test_every_float_reads_back_exactly():
    rng = random.Random(0)
    for _ in range(500):
        value = math.ldexp(rng.uniform(-1, 1), rng.choice([0, 53, 64, rng.randint(-1000, 1000)]))
        assert parameter(str(parameter(f"float x={value!r}"))).default == value


# ‸ marks the place that the error must point to.
@pytest.mark.parametrize(
    ("marked", "advice"),
    [
        ("‸", "A schema looks like"),
        ("my.lib‸::f() -> ()", "my_lib::name"),
        ("my.big‸.lib::f() -> ()", "my_lib::name"),
        ("f(Tensor?!‸(a) x) -> ()", "Write Tensor(a!)"),
        ("f(int a, int ‸a) -> ()", "its own name"),
        ("f(int a=‸1.5) -> ()", "whole number"),
        ("f(int[] a=[1, ‸'x']) -> ()", "whole number"),
        ("f(int a=‸None) -> ()", "Add ?"),
        ("f(bool a=‸1) -> ()", "True or False"),
        ("f(int[] a=‸1) -> ()", "in brackets"),
        ("f(int[2][2] a=‸1) -> ()", "in brackets"),
        ("f(str a=‸same) -> ()", '"string"'),
        ("f(‸int64_t a) -> ()", "Write int."),
        ("f(‸double a) -> ()", "Write float."),
        ("f(‸tensor a) -> ()", "Write Tensor."),
        ("f(‸Optional[int] a) -> ()", "T?"),
        ("f(‸x: Tensor) -> ()", "before the name"),
        ("f(‸Widget a) -> ()", "dotted name"),
        ("f(‸Dict(str) a) -> ()", "Dict(K, V)"),
        ("f(Tensor‸) -> ()", "then a name"),
        ("f(Tensor a)‸", "-> ()"),
        ("f(Tensor a) ‸→ Tensor", "ASCII"),
        ("f(str a=‸“x”) -> ()", "straight quotes"),
        ("f() -> Tensor‸, Tensor", "parentheses"),
        ("f(‸*args) -> ()", "Tensor[] args"),
        ("f(*, int a, ‸*, int b) -> ()", "One *"),
        ("f(..., ‸int a) -> ()", "Nothing may follow"),
        ("f(int?‸? a) -> ()", "one ?"),
        ("f(Tensor!?‸! a) -> ()", "Tensor(a!)"),
        ("f(int[‸0] a) -> ()", "T[]"),
        ("f(int[‸99999999999999999999] a=1) -> ()", "T[]"),
        ("f(int a=‸9223372036854775808) -> ()", "9223372036854775807"),
        ("f(int a=‸0x8000000000000000) -> ()", "9223372036854775807"),
        ("f(int a=‸0x) -> ()", "a number"),
        ("f(int a=‸0xFG) -> ()", "0xFF"),
        ("f(int a=‸float16) -> ()", "a number"),
        ("f(float a=‸0x1p9999) -> ()", "inf"),
        ("f(float a=‸1e999) -> ()", "inf"),
        ("f(float a=‸1.0f) -> ()", "no suffix"),
        ("f(int a=1‸+2) -> ()", "one number"),
        ("f(str a=‸'x) -> ()", "same line"),
        ("f(str a='‸\\d') -> ()", "backslash"),
        ("f(str a='‸\\", "backslash"),
        ("f(str a=‸'\\377') -> ()", "characters themselves"),
        ("é(str a='é‸\0') -> ()", "Remove it"),
        ("é(str a='é‸\ud800') -> ()", "UTF-8"),
    ],
    ids=ascii,
)
def test_an_error_gives_the_column_and_a_hint(marked, advice):
    problem, _, caret, hint = error_of(marked.replace("‸", "")).split("\n")
    assert f"at column {marked.index('‸') + 1}:" in problem
    assert caret.strip() == "^"
    assert advice in hint


def test_an_error_in_several_lines_gives_the_line():
    assert error_of("ns::f(\r\n\tTensor é, double y\r\n) -> ()").split("\n") == [
        "invalid schema at line 2, column 12: unknown type 'double'.",
        "   Tensor é, double y ",
        "             ^",
        "Hint: Write float.",
    ]


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        ("f() -> ()".ljust, 65536),
        (lambda n: f"f({', '.join(f'int a{i}' for i in range(n))}) -> ()", 255),
        (lambda n: f"f() -> ({'int, ' * n})", 255),
        (lambda n: f"f(Tensor({'|'.join(f'a{i}' for i in range(n))}) a) -> ()", 255),
        (lambda n: f"f(int{'[]' * n} a) -> ()", 32),
        (lambda n: f"f({'Future(' * n}int{')' * n} a) -> ()", 32),
        (lambda n: f"f(Future(int{'[]' * 15}){'[]' * (n - 16)} a) -> ()", 32),
        (lambda n: f"f(Any a={'[' * n}{']' * n}) -> ()", 32),
        (lambda n: f"f(int[{n}] a=1) -> ()", 1024),
    ],
)
def test_a_limit_can_be_reached_but_not_passed(make, limit):
    assert fd.parse_schema(make(limit)).name == "f"
    assert "limit" in error_of(make(limit + 1))


@pytest.mark.parametrize("count", [20_000, 100_000])
@pytest.mark.parametrize(
    ("start", "piece"), [("f(", "("), ("f(int", "[]"), ("f(Any a=", "["), ("f(", "é")]
)
def test_a_huge_text_gets_a_short_error(start, piece, count):
    assert len(error_of(start + piece * count)) < 400


def test_a_damaged_schema_is_refused_or_prints_stably():
    rng = random.Random(0)
    sources = [TOKEN.findall(typed) for typed, _ in AS_TYPED]
    pool = [token for tokens in sources for token in tokens] + ["\\", "'", "2j", "#", "\n", ""]
    accepted = 0
    for _ in range(5000):
        tokens = list(rng.choice(sources))
        index = rng.randrange(len(tokens))
        tokens[index : index + rng.randrange(3)] = rng.choices(pool, k=rng.randrange(3))
        try:
            printed = str(fd.parse_schema(" ".join(tokens)))
        except fd.SchemaError:
            continue
        accepted += 1
        assert str(fd.parse_schema(printed)) == printed
    assert 500 < accepted < 4500


@pytest.mark.parametrize("text", [b"f() -> ()", None])
def test_a_schema_must_be_a_str(text):
    with pytest.raises(TypeError, match="must be a str"):
        fd.parse_schema(text)


def test_schemas_and_arguments_compare_by_their_canonical_text():
    schema, same, other = map(fd.parse_schema, ["f(int a)->()", "f( int a ) -> ()", "f()->()"])
    assert len({schema, same, other}) == 2
    assert schema != str(schema)
    assert len({parameter("int a"), parameter("int b, int a"), parameter("*, int a")}) == 2
    assert repr(schema) == "<Schema f(int a) -> ()>"
    assert repr(schema.arguments[0]) == "<Argument int a>"


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_schemas_and_arguments_pickle_and_copy(protocol):
    schema = fd.parse_schema("ns::f(Tensor(a!) x, *, float y=0.1) -> Tensor(a!)")
    for value in (schema, *schema.arguments, *schema.returns):
        assert pickle.loads(pickle.dumps(value, protocol)) == value
        assert copy.deepcopy(value) == value


def test_only_the_parser_makes_or_changes_a_schema():
    for value in (fd.parse_schema("f() -> ()"), parameter("int a")):
        cls = type(value)
        assert cls.__module__ == "fastdispatch"
        with pytest.raises(AttributeError):
            value.name = "g"
        with pytest.raises(TypeError):
            cls()
        with pytest.raises(TypeError):
            cls.__new__(cls)


@pytest.mark.parametrize("parameter", [f'str[921] x="{"a" * 80}"', "float[1024] x=0.5"])
def test_a_long_repeated_default_prints_as_one_value(parameter):
    text = f"ns::f({parameter}) -> ()"
    assert str(fd.parse_schema(text)) == text
