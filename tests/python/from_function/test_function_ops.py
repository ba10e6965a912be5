"""Ops made from Python functions."""

import functools
import gc
import importlib
import inspect
import pickle
import pydoc
import subprocess
import sys
import typing
import weakref
from collections.abc import Sequence

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)
MISSING = object()


@pytest.fixture
def make(namespace, unique):
    """Like fd.op, under a fresh name."""
    return lambda fn, **options: fd.op(fn, name=f"{namespace}::{unique('f')}", **options)


def types_of(op):
    return [argument.type for argument in op.schema.arguments]


def recording(fn):
    """A body that returns what it was given."""
    return functools.wraps(fn)(lambda *args, **kwargs: (args, kwargs))


def test_the_body_is_the_default_kernel(make):
    op = make(lambda x, order=2: ("body", order), tags=["pointwise"])
    op.register("numpy", lambda x, order: ("numpy", order))
    assert (op([1]), op(X), op(order=3, x=X)) == (("body", 2), ("numpy", 2), ("numpy", 3))
    assert fd.Tag.pointwise in op.tags


def test_the_name_comes_from_the_module_and_the_qualname(import_source):
    module = import_source("""
        @fd.op
        def größe(θ): return θ
        @fd.op(name="other.overload")
        def named(x): ...
        class Filter:
            @fd.op()
            def apply(self, x): return self, x
    """)
    names = [module.größe.name, module.named.name, module.Filter.apply.name]
    stems = ("größe", "other.overload", "Filter__apply")
    assert names == [f"{module.__name__}::{stem}" for stem in stems]
    instance = module.Filter()
    assert instance.apply(1) == (instance, 1)
    assert module.größe(θ=2) == 2


@pytest.mark.parametrize("is_quoted", [False, True])
@pytest.mark.parametrize(
    ("annotation", "expected"),
    {
        **{name: name for name in ("bool", "int", "float", "complex", "str")},
        "int | None": "int?",
        "typing.Optional['float']": "float?",
        "typing.Annotated[int, 'metres']": "int",
        "list[int]": "int[]",
        "typing.List[int | None]": "int?[]",
        "Sequence[str] | None": "str[]?",
        "tuple[float, ...]": "float[]",
        "list[int] | tuple[int, ...]": "int[]",
        "typing.Any": "Any",
        "object": "Any",
        "list": "Tensor[]",
        "Sequence[np.ndarray]": "Tensor[]",
        "list[list[int]]": "Tensor[]",
        "list[np.ndarray | None]": "Tensor?[]",
        "np.ndarray": "Tensor",
        "np.ndarray | None": "Tensor?",
        "int | float": "Tensor",
        "tuple[int, int]": "Tensor",
        "typing.Literal['int']": "Tensor",
        "list['Absent']": "Tensor[]",
        "'Absent[int] | None'": "Tensor?",
        "'rows, then columns!'": "Tensor",
    }.items(),
)
def test_annotations_map_to_schema_types(make, annotation, expected, is_quoted):
    scope = {"np": np, "typing": typing, "Sequence": Sequence}
    exec(f"def f(x: {repr(annotation) if is_quoted else annotation}): ...", scope)
    assert types_of(make(scope["f"])) == [expected]


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (None, []),
        ("None", []),
        (int, ["int"]),
        ("tuple[Absent, bool]", ["Tensor", "bool"]),
        (tuple[np.ndarray, ...], ["Tensor[]"]),
    ],
)
def test_return_annotations_map_alike(make, annotation, expected):
    def f(x) -> annotation: ...

    assert [each.type for each in make(f).schema.returns] == expected


def test_defaults_are_the_very_objects_and_widen_their_types(make):
    shared = []

    def f(a: int = None, b: int = MISSING, c: list = MISSING, d=shared, e: float = 1): ...  # noqa: RUF013

    op = make(f)
    assert types_of(op) == ["int?", "Any", "Tensor", "Tensor", "float"]
    op.register("default", lambda *args: args)
    assert op() == (None, MISSING, MISSING, [], 1)
    assert op()[3] is shared


def test_a_default_that_cpp_cannot_hold_is_kept(make):
    def f(seed: int = 2**64, text: str = "\udc80"):
        return seed, text

    assert make(f)() == (2**64, "\udc80")


def test_an_int_default_of_a_float_is_still_the_default_after_a_layer(make, layer):
    def f(x, scale: float = 1):
        return "body"

    op = make(f)
    op.register("numpy", lambda x: "old")
    op.register(layer, op.below(layer))
    with fd.include(layer):
        assert op(X) == "old"


def test_string_annotations_resolve_where_the_function_was_defined(import_source):
    module = import_source("""
        exec('''from __future__ import annotations
        import typing
        if typing.TYPE_CHECKING:
            from cupy import ndarray
        Size = str
        Loop = "list[Loop]"
        def public(fn):
            Size = bool
            return fd.op(fn)
        def outer():
            Size = int
            class Holder:
                Scale = float
                @public
                def f(x: ndarray, size: Size, scale: Scale, loop: Loop): ...
            return Holder.f
        ''')
    """)
    assert types_of(module.outer()) == ["Tensor", "int", "float", "Tensor[]"]


def test_every_kind_of_parameter_binds_as_in_python(make):
    op = make(lambda a, /, b=2, *rest, c=3, **more: (a, b, rest, c, more))
    assert op(1) == (1, 2, (), 3, {})
    assert op(1, 5, 6, 7, c=8, a=9, rest=0, more=1) == (
        (1, 5, (6, 7), 8, {"a": 9, "rest": 0, "more": 1})
    )
    op.register("numpy", lambda *args, **kwargs: (len(args), kwargs))
    assert op(1, 2, 3, X, d=4) == (4, {"c": 3, "d": 4})
    assert op(1, d=X)[0] == 1


@pytest.mark.parametrize(
    ("args", "kwargs"), [((), {}), ((), {"a": 1}), ((1, 2, 3), {}), ((1, 2), {"b": 2})]
)
def test_a_bad_call_names_the_op(make, args, kwargs):
    op = make(lambda a, /, b=2: 0)
    with pytest.raises(TypeError, match=op.name):
        op(*args, **kwargs)


def test_the_body_gets_only_what_was_given_converted(make):
    @make
    @recording
    def op(x, n: int = 1, scale: float = 2.0, *, flag: bool = False): ...

    assert op(0) == ((0,), {})
    assert op(0, 1, flag=False) == ((0, 1), {"flag": False})
    args, kwargs = op(0, scale=np.int64(3))
    assert (args, kwargs, type(kwargs["scale"])) == ((0,), {"scale": 3.0}, float)


def test_after_a_layer_the_body_gets_only_what_is_not_at_its_default(make, layer):
    op = make(recording(lambda x, n=1, scale=2.0, *, flag=False: 0))
    op.register(layer, op.below(layer))
    with fd.include(layer):
        assert op(0) == ((0,), {})
        assert op(0, scale=3.0) == ((0,), {"scale": 3.0})


def test_dispatch_on_checks_and_inspects_nothing_else(make):
    def f(a: int, b: int = 0, *rest):
        return "body"

    op = make(f, dispatch_on=("a",))
    op.register("numpy", lambda *args: "numpy")
    assert types_of(op) == ["Tensor", "Any", "Any"]
    assert (op(X, "text"), op(0, X, X)) == ("numpy", "body")


def test_mutates_marks_written_parameters(make):
    def f(x, into: list[np.ndarray], *, out=None): ...

    op = make(f, mutates=("into", "out"))
    assert [each.is_write for each in op.schema.arguments] == [False, True, True]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dispatch_on": ("y",)}, ValueError, "'y', which is not one of: x, n"),
        ({"dispatch_on": 0}, TypeError, "parameter names"),
        ({"mutates": "more"}, ValueError, "'more'"),
        ({"mutates": "n"}, ValueError, "immutable"),
        ({"tags": [1]}, TypeError, "tags="),
    ],
)
def test_bad_options_define_nothing(make, options, error, message):
    def f(x, n: int, **more): ...

    before = len(fd.ops)
    with pytest.raises(error, match=message):
        make(f, **options)
    assert len(fd.ops) == before


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        ("ns::f", "name="),
        (functools.partial(abs), "name="),
        (dict, "no readable signature"),
        (staticmethod(abs), "below @staticmethod"),
        (classmethod(abs), "below @classmethod"),
    ],
)
def test_what_cannot_become_an_op_is_refused(fn, message):
    with pytest.raises(TypeError, match=message):
        fd.op(fn)


def test_a_lambda_does_not_take_over_the_kernels_of_an_earlier_one(import_source):
    module = import_source("""
        double = fd.op(lambda x: x * 2)
        double.register("numpy", lambda x: x * 2)
        negate = fd.op(lambda x: -x)
    """)
    assert (module.double(X)[0], module.negate(X)[0]) == (2, -1)


def test_a_name_cannot_bring_a_schema_of_its_own(namespace):
    with pytest.raises(ValueError, match="only a name"):
        fd.op(lambda x: x, name=f"{namespace}::f(int y) -> () #")
    assert f"{namespace}::f" not in fd.ops


def test_an_op_passes_for_its_function(make):
    def blur(x: np.ndarray, /, radius: int = 1) -> np.ndarray:
        """Blur an image."""

    blur.version, blur.register = 2, None
    op = make(blur)
    assert inspect.signature(op) == inspect.signature(blur)
    assert typing.get_type_hints(op) == typing.get_type_hints(blur)
    assert (op.__name__, op.__module__, op.__wrapped__) == ("blur", __name__, blur)
    assert "Blur an image." in pydoc.render_doc(op)
    assert op.version == 2
    assert callable(op.register)


def test_a_factory_makes_an_op_for_each_closure():
    def factory(value):
        @fd.op
        def constant(x):
            return value

        return constant

    first = factory(1)
    first.register("numpy", lambda x: "first's")
    second = factory(2)
    assert (first(0), first(X), second(0), second(X)) == (1, "first's", 2, 2)
    second.remove()


def test_a_reload_brings_the_new_body_and_keeps_other_kernels(write_module):
    name = write_module("@fd.op\ndef f(x): return 'old'")
    module = importlib.import_module(name)
    module.f.register("numpy", lambda x: "numpy")
    write_module("@fd.op\ndef f(x): return 'new'", name)
    importlib.reload(module)
    assert (module.f(0), module.f(X)) == ("new", "numpy")


@pytest.mark.parametrize(
    "source", ["@fd.op\ndef f(x): return x.title()", "import string\nf = fd.op(string.capwords)"]
)
def test_unpickling_imports_the_module_that_made_the_op(
    import_source, run_python, tmp_path, source
):
    op = import_source(source).f
    receiver = "import pickle; print(pickle.loads(bytes.fromhex(sys.argv[1]))('a b'))"
    assert run_python(receiver, pickle.dumps(op).hex(), env={"PYTHONPATH": str(tmp_path)}) == "A B"
    op.remove()


def test_a_removed_op_is_collected_though_its_body_refers_to_it(make):
    def build():
        holder = []
        holder.append(make(lambda x: holder))
        holder[0].remove()
        return weakref.ref(holder[0])

    reference = build()
    gc.collect()
    assert reference() is None


def test_mypy_rejects_wrong_calls_only(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "import fastdispatch as fd",
        "@fd.op",
        "def bare(x: bytes, order: int = 2) -> float: return 0.0",
        "@fd.op(dispatch_on=('x',))",
        "def called(x: bytes, *, flag: bool = False) -> str: return ''",
        "good: tuple[float, str] = bare(b'', order=3), called(b'', flag=True)",
        "bare(b'', order='three')",
        "called(b'', True)",
        "wrong: int = called(b'')",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "use.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    errors = {line.split(":")[1] for line in done.stdout.splitlines() if ": error:" in line}
    assert errors == {"7", "8", "9"}, done.stdout + done.stderr


def test_calls_leave_reference_counts_as_they_were(make, layer):
    value, default = object(), object()

    def f(a, /, n: float = 1, b=default, *rest, c=default, **more): ...

    op = make(f)
    op.register("numpy", lambda a: None)
    op.register(layer, op.below(layer))

    def call_every_way():
        for guard in (fd.exclude(layer), fd.include(layer)):
            with guard:
                op(X), op(X, b=value), op(value, 2, value, *[value] * 20, c=value, extra=value)
                op.explain(X, 2, value, value, extra=value)
                with pytest.raises(TypeError):
                    op(value, value, value, value, extra=value)
        gc.collect()
        return [sys.getrefcount(each) for each in (value, default, op, f, X)]

    assert call_every_way() == call_every_way()
