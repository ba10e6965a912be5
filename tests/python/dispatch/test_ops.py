"""Ops as objects: definition, look-up, tags, removal, reloads and helpers."""

import copy
import importlib
import inspect
import pickle
import pydoc
import weakref

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)


def test_an_op_knows_its_name_and_schema(define, namespace):
    plain, out = define("f(Tensor x) -> Tensor"), define("f.out( Tensor x,*,Tensor(a!) out )->()")
    assert (plain.name, out.name) == (f"{namespace}::f", f"{namespace}::f.out")
    assert str(out.schema) == f"{namespace}::f.out(Tensor x, *, Tensor(a!) out) -> ()"
    assert out.name in repr(out)


@pytest.mark.parametrize("schema", ["refused::f(Tensor x)", "refused::f(...) -> ()", "f() -> ()"])
def test_an_unusable_schema_defines_nothing(schema):
    before = len(fd.ops)
    with pytest.raises(fd.SchemaError):
        fd.define(schema)
    assert len(fd.ops) == before


def test_the_errors_derive_from_the_standard_ones():
    assert issubclass(fd.DispatchError, NotImplementedError)
    assert issubclass(fd.SchemaError, ValueError)
    assert issubclass(fd.RegistrationError, RuntimeError)
    assert type(pickle.loads(pickle.dumps(fd.DispatchError("text")))) is fd.DispatchError


@pytest.mark.parametrize("cls", [fd.Op, fd.Key])
def test_no_empty_op_or_key_can_be_made(cls):
    for make in (cls, lambda: object.__new__(cls)):
        with pytest.raises(TypeError):
            make()


def test_ops_is_a_read_only_mapping(op):
    assert fd.ops[op.name] is fd.ops.get(op.name) is dict(fd.ops)[op.name] is op
    assert op.name in fd.ops
    with pytest.raises(TypeError):
        fd.ops["a::b"] = op
    with pytest.raises(TypeError):
        del fd.ops[op.name]


@pytest.mark.parametrize("name", ["no::such_op", "", "\ud800", 3, None])
def test_a_miss_creates_nothing(name):
    before = list(fd.ops)
    with pytest.raises(KeyError):
        fd.ops[name]
    assert (name in fd.ops, fd.ops.get(name), list(fd.ops)) == (False, None, before)


def test_tags_are_given_as_tags_or_names(define):
    op = define("f() -> ()", tags=[fd.Tag.pointwise, "tests_mine", "nondeterministic"])
    assert set(op.tags) == {fd.Tag("pointwise"), fd.Tag("tests_mine"), fd.Tag.nondeterministic}
    assert fd.Tag("tests_mine") in op.tags
    assert fd.Tag.inplace_view not in op.tags
    assert fd.Tag.view_copy not in op.tags
    assert not define("g() -> ()").tags


def test_a_tag_pickles_by_name():
    assert pickle.loads(pickle.dumps(fd.Tag("tests_mine"))) == fd.Tag("tests_mine")


def test_a_bad_tag_defines_nothing(define, namespace):
    with pytest.raises(TypeError):
        define("f() -> ()", tags=["pointwise", 3])
    assert f"{namespace}::f" not in fd.ops
    assert fd.Tag.pointwise in define("f() -> ()", tags=["pointwise"]).tags


@pytest.mark.parametrize("name", ["nondeterministic_seeded", "nondeterministic_bitwise"])
def test_pytorchs_spellings_of_nondeterministic_imply_it(define, name):
    assert define("f() -> ()", tags=name).tags == {fd.Tag(name), fd.Tag.nondeterministic}


@pytest.mark.parametrize(
    "typed",
    [
        "nondeterminstic",
        "nondeterminstc",
        "undeterministic",
        "nondeterministic_seed",
        "nondeterministic-seeded",
        "Pointwise",
        "inplace-view",
        "pointwsie",
        "pontwse",
    ],
)
def test_a_misspelt_standard_tag_is_refused(define, typed):
    with pytest.raises(ValueError, match=f"{typed}' must be spelled"):
        define("f() -> ()", tags=typed)
    assert define("f() -> ()", tags=["nondeterministic_seeded", "inplace", "deterministic"]).tags


def test_ops_may_be_removed_while_they_are_listed(define):
    first, second = define("a() -> ()"), define("b() -> ()")
    seen = []
    for _, op in fd.ops.items():  # noqa: PERF102 - this is what is tested
        if op in (first, second):
            seen.append(op)
            first.remove()
            second.remove()
    assert set(seen) == {first, second}


def test_a_lone_tag_name_is_not_read_letter_by_letter(define):
    assert list(define("f() -> ()", tags="pointwise").tags) == [fd.Tag.pointwise]


def test_an_op_has_a_signature_and_help(define):
    op = define("blur(Tensor x, int radius=2, *, bool wrap=False) -> Tensor")
    parameters = inspect.signature(op).parameters.values()
    assert [(p.name, p.default, p.kind == p.KEYWORD_ONLY) for p in parameters] == [
        ("x", inspect.Parameter.empty, False),
        ("radius", 2, False),
        ("wrap", False, True),
    ]
    assert op.__name__ == "blur"
    assert "radius" in op.__doc__
    assert "radius" in pydoc.render_doc(op)


def test_a_parameter_named_like_a_python_keyword_works(define):
    op = define("f(Tensor x, float from=0, float lambda=1) -> Any")
    op.register("default", lambda *args: args[1:])
    assert op(X, **{"lambda": 3}) == (0.0, 3.0)
    assert len(inspect.signature(op).parameters) == 3


def test_an_op_binds_as_a_method(define):
    op = define("f(Tensor self, int n) -> Any")
    op.register("default", lambda x, n: (x, n))
    holder = type("Holder", (), {"f": op, "g": staticmethod(op)})()
    bound = holder.f
    assert holder.f(1) == bound(n=1) == type(holder).f(holder, 1) == (holder, 1)
    assert holder.g(5, 1) == (5, 1)


def test_an_op_is_referenced_weakly_and_copies_as_itself(op):
    assert weakref.ref(op)() is copy.copy(op) is copy.deepcopy(op) is op


def test_unpickling_an_op_imports_its_module(import_source, namespace, run_python, tmp_path):
    op = import_source(f"""
        made = fd.define("{namespace}::f(int n) -> int")
        made.register("default", lambda n: n + 1)
    """).made
    assert pickle.loads(pickle.dumps(op)) is op
    code = """
        import pickle
        sys.path.append(sys.argv[1])
        print(pickle.loads(bytes.fromhex(sys.argv[2]))(1))
    """
    assert run_python(code, tmp_path, pickle.dumps(op).hex()) == "2"


def test_a_removed_op_refuses_every_use(op, layer):
    registration = op.register("default", lambda x: x)
    below = op.below(layer)
    op.remove()
    op.remove()
    registration.remove()
    assert op.name not in fd.ops
    for call in (op, below):
        with pytest.raises(fd.DispatchError, match=f"{op.name} was removed"):
            call(X)
    with pytest.raises(fd.RegistrationError, match="removed"):
        op.register("numpy", lambda x: x)
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(op)


def test_a_removed_ops_name_is_free_for_anyone(op, import_source):
    op.register("default", lambda x: x)
    op.remove()
    new = import_source(f"op = fd.define('{op.schema}')").op
    op.remove()
    assert fd.ops[op.name] is new
    assert new.kernel("default") is None


def test_taking_another_modules_op_name_names_both_places(import_source, namespace):
    owner = import_source(f"op = fd.define('{namespace}::f() -> ()')")
    with pytest.raises(fd.RegistrationError, match=rf"{owner.__name__}\.py:2.*test_ops\.py:\d+"):
        fd.define(f"{namespace}::f() -> ()")
    assert fd.ops[owner.op.name] is owner.op


def test_a_reload_keeps_other_modules_kernels(write_module, namespace):
    source = f"op = fd.define('{namespace}::f(Tensor x) -> Any')\n"
    name = write_module(source + "op.register('default', lambda x: 'old')")
    module = importlib.import_module(name)
    old = module.op
    registration = old.register("numpy", lambda x: "added")
    write_module(source + "op.register('default', lambda x: 'new')", name)
    new = importlib.reload(module).op
    assert fd.ops[old.name] is new is not old
    assert (new(1), new(X), old(1), old(X)) == ("new", "added", "old", "added")
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(old)
    registration.remove()
    assert (new(X), old(X)) == ("new", "old")


def test_a_reload_with_other_parameters_warns_of_the_kernels_left(write_module, namespace):
    name = write_module(f"op = fd.define('{namespace}::f(Tensor x) -> Any')")
    module = importlib.import_module(name)
    old = module.op
    old.register("numpy", lambda x: "added")
    write_module(f"op = fd.define('{namespace}::f(Tensor x, int n) -> Any')", name)
    with pytest.warns(Warning, match="numpy"):
        importlib.reload(module)
    assert (module.op.kernel("numpy"), old(X)) == (None, "added")


def test_an_op_defined_inside_a_function_takes_over_no_kernels(namespace):
    def make(result):
        op = fd.define(f"{namespace}::f(Tensor x) -> Any")
        assert op.kernel("default") is None
        op.register("default", lambda x: result)
        return op

    one, two = make(1), make(2)
    assert (one(X), two(X)) == (1, 2)


def test_map_arguments_reaches_only_what_dispatch_inspects(define):
    op = define("f(Tensor x, Tensor?[] xs, Tensor? no, int n, Any a, *, Tensor out) -> ()")
    given = (1, [2, None], None, 3, 4), {"out": (5, 6)}
    args, kwargs = op.map_arguments(lambda x: -x, *given)
    assert (args, kwargs) == ((-1, [-2, None], None, 3, 4), {"out": (-5, -6)})
    assert given == ((1, [2, None], None, 3, 4), {"out": (5, 6)})


@pytest.mark.parametrize(
    ("returns", "out", "mapped"),
    [
        ("Tensor", 1, -1),
        ("Tensor?", None, None),
        ("int", 1, 1),
        ("()", None, None),
        ("Tensor[]", [1, 2], [-1, -2]),
        ("(Tensor, int, Tensor?[])", (1, 2, [3, None]), (-1, 2, [-3, None])),
    ],
)
def test_map_results_reaches_only_tensors(define, returns, out, mapped):
    assert define(f"f() -> {returns}").map_results(lambda x: -x, out) == mapped


def test_overloads_prefer_an_op_with_a_key_on_every_tensor(define):
    both = define("add.Tensor(Tensor a, Tensor b) -> Any")
    scalar = define("add.Scalar(Tensor a, Scalar b) -> Any")
    both.register("default", lambda a, b: "tensor")
    scalar.register("default", lambda a, b: "scalar")
    add = fd.overloads(both, scalar)
    assert (add(X, X), add(X, 2), add(X, b=2.5)) == ("tensor", "scalar", "scalar")
    assert (add(1, 2), add(X, "text")) == ("tensor", "tensor")
    with pytest.raises(TypeError, match=r"(?s)add\.Tensor.*add\.Scalar"):
        add(X)


def test_overloads_do_not_take_a_kernels_error_for_a_mismatch(define):
    first, second = define("f.a(int n) -> Any"), define("f.b(float n) -> Any")
    first.register("default", len)
    second.register("default", lambda n: "second")
    assert fd.overloads(first, second)(1.5) == "second"
    with pytest.raises(TypeError, match="has no len"):
        fd.overloads(first, second)(1)
