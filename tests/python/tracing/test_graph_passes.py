"""graph.simplify() and graph.decompose()."""

import linecache
import random
import types

import numpy as np
import pytest

import fastdispatch as fd


@pytest.fixture
def lib(define, namespace):
    """Small ops, from schemas and from functions. `calls` has each run of a NumPy kernel."""
    lib = types.SimpleNamespace(calls=[], rng=np.random.default_rng(0))

    def primitive(schema, fn, **options):
        op = define(schema, **options)
        op.register("numpy", lambda *args, **kw: lib.calls.append(op) or fn(*args, **kw))
        setattr(lib, op.__name__, op)

    def function(**options):
        def add(fn):
            setattr(lib, fn.__name__, fd.op(fn, name=f"{namespace}::{fn.__name__}", **options))
            return getattr(lib, fn.__name__)

        return add

    lib.function = function
    primitive("add(Tensor a, Tensor b) -> Tensor", np.add)
    primitive("neg(Tensor x) -> Tensor", np.negative)
    primitive("scale(Tensor x, Scalar by) -> Tensor", np.multiply)
    primitive("flip(Tensor(a) x) -> Tensor(a)", lambda x: x[::-1])
    primitive("rows(Tensor(a -> *) x) -> Tensor(a)[]", lambda x: [x[:] for _ in x])
    primitive("both(Tensor x) -> (Tensor, Tensor)", lambda x: (x + 1, x - 1))
    primitive("size(Tensor x) -> int", len)
    primitive("log(Tensor x) -> ()", lambda x: None)
    primitive("add_(Tensor(a!) a, Tensor b) -> Tensor(a!)", lambda a, b: np.add(a, b, out=a))
    primitive("neg_to(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", np.negative)
    primitive(
        "noise(Tensor x) -> Tensor", lambda x: x + lib.rng.random(x.shape), tags="nondeterministic"
    )

    @function()
    def same(x):
        return x

    @function()
    def swap(a, b):
        return b, a

    @function()
    def sub(a, b):
        return lib.add(a, lib.neg(b))

    @function()
    def mean_of(a, b):
        return lib.scale(lib.sub(a, lib.neg(b)), 1 / a.shape[0])

    @function(mutates="a")
    def sub_(a, b):
        lib.add_(a, lib.neg(b))
        return a

    @function(tags="nondeterministic")
    def jitter(x):
        return lib.sub(lib.noise(x), lib.noise(x))

    return lib


def names(graph):
    return " ".join(node.op.__name__ for node in graph.nodes)


def vector(size=3):
    return np.arange(1.0, size + 1)


def random_program(lib, seed):
    rng, constant = random.Random(seed), vector()
    unary = [lib.neg, lib.flip, lib.same, lib.noise, lib.jitter, lib.both, lib.rows]
    binary = [lib.add, lib.sub, lib.mean_of, lib.swap, lib.add_, lib.sub_]
    choices = [lambda a, b, op=op: op(a) for op in unary] + binary
    choices += [lambda a, b: lib.neg_to(a, out=b), lambda a, b: lib.scale(a, lib.size(b))]
    plan = []
    for _ in range(rng.randrange(1, 16)):
        fresh = rng.choice(choices), rng.randrange(len(plan) + 3), rng.randrange(len(plan) + 3)
        plan.append(rng.choice(plan[-3:]) if plan and rng.random() < 0.45 else fresh)
    outputs = [rng.randrange(len(plan) + 3) for _ in range(rng.randrange(3))] + [-1]

    def program(x, y):
        values = [x, y, constant]
        for at, (op, a, b) in enumerate(plan):
            out = op(values[a], values[b])
            values.append(out[at % 2] if isinstance(out, tuple | list) else out)
        return [values[index] for index in outputs]

    return program, constant


@pytest.mark.parametrize("second", [lambda x: x * 7, lambda x: x, lambda x: x[::-1]])
def test_passes_keep_the_results_writes_and_aliases_of_random_programs(lib, second):
    def observe(fn, constant):
        constant[:], lib.rng, x = [5, 3, 11], np.random.default_rng(1), vector()
        arrays = [x, second(x), constant]
        arrays += fn(*arrays[:2])
        shared = [np.shares_memory(a, b) for a in arrays for b in arrays]
        return [each.tolist() for each in arrays], shared, lib.rng.random()

    composite = lib.same, lib.swap, lib.sub, lib.mean_of, lib.sub_, lib.jitter
    merged = inlined = 0
    for seed in range(300):
        program, constant = random_program(lib, seed)
        graph = fd.trace(program, vector(), vector())
        simple, flat = graph.simplify(), graph.decompose(*composite)
        expected = observe(program, constant)
        for each in (graph, simple, flat, flat.simplify(), simple.decompose(*composite)):
            assert observe(each, constant) == expected, seed
        merged += any(len(node.origins) > 1 for node in flat.simplify().nodes)
        inlined += names(flat) != names(graph)
    assert merged > 10
    assert inlined > 100


def test_simplify_drops_dead_and_repeated_nodes_and_leaves_its_source_alone(lib):
    def fn(x):
        lib.both(lib.neg(lib.flip(x)))
        return lib.sub(lib.same(lib.neg(x)), lib.same(lib.neg(x)))

    graph = fd.trace(fn, vector())
    assert names(graph.simplify()) == "neg same sub"
    assert graph.simplify().nodes[0].origins == (graph.nodes[3], graph.nodes[5])
    assert len(graph.nodes) == 8


def test_simplify_keeps_effects_and_what_checks_depend_on(lib):
    def fn(x, y):
        lib.log(x), lib.log(x), lib.noise(x), lib.noise(x), lib.add_(x, x)
        return len(lib.rows(x)), lib.size(y) > 2

    graph = fd.trace(fn, vector(), vector()).simplify()
    assert names(graph) == "log log noise noise add_ rows size"
    for sizes in ((2, 3), (3, 2)):
        with pytest.raises(fd.GuardError):
            graph(*map(vector, sizes))


@pytest.mark.parametrize(
    ("a", "b", "count"),
    [(2.5, float("2.5"), 2), (1, 1.0, 3), (0.0, -0.0, 3), (np.ones(3), np.zeros(3), 3)],
)
def test_simplify_merges_only_constants_that_cannot_be_told_apart(lib, a, b, count):
    graph = fd.trace(lambda x: lib.add(lib.add(x, a), lib.add(x, b)), vector())
    assert len(graph.simplify().nodes) == count


def test_simplify_does_not_merge_calls_under_different_guards(lib, layer):
    def fn(x):
        with fd.include(layer):
            guarded = lib.neg(x)
        return lib.add(guarded, lib.neg(x))

    assert names(fd.trace(fn, vector()).simplify()) == "neg neg add"


def test_decompose_inlines_the_ops_given_at_any_depth_and_runs_no_kernel(lib):
    graph = fd.trace(lambda x: lib.mean_of(lib.sub(x, x), x), vector())
    lib.calls.clear()
    assert names(graph.decompose(lib.mean_of)) == "sub neg sub scale"
    assert names(graph.decompose(lib.mean_of, lib.sub)) == "neg add neg neg add scale"
    assert lib.calls == []


def test_what_an_inlined_kernel_read_is_checked(lib):
    graph = fd.trace(lambda x: lib.mean_of(x, x), vector()).decompose(lib.mean_of)
    with pytest.raises(fd.GuardError, match=r"(?s)lib.mean_of\(x, x\).*a.shape\[0\]"):
        graph(vector(4))


def test_decompose_stops_at_recursion(lib):
    @lib.function()
    def repeat(x, times: int):
        return repeat(lib.neg(x), times - 1) if times else x

    graph = fd.trace(lambda x: repeat(x, 3), vector()).decompose(repeat)
    assert (names(graph), list(graph(vector()))) == ("neg repeat", [-1, -2, -3])


def test_decompose_leaves_what_it_cannot_trace(lib):
    def swallows(x):
        try:
            return lib.scale(x, int(lib.size(x)))
        except Exception:  # noqa: BLE001
            return x

    for body in (
        lambda x: x + 1,
        lambda x: np.zeros(3),
        lambda x: lib.add_(np.zeros(3), x),
        lambda x: lib.scale(x, lib.neg(x).shape[0]),
        lambda x: lib.rows(x)[0],
        lambda x: NotImplemented,
        swallows,
    ):
        graph = fd.trace(lib.neg, vector())
        with lib.neg.register("default", body):
            assert graph.decompose(lib.neg).nodes == graph.nodes
    assert graph.decompose(lib.neg).nodes == graph.nodes  # it has no default kernel


def test_decompose_leaves_effects_that_are_plain_python(lib):
    @lib.function(tags="nondeterministic")
    def shake(x):
        return lib.scale(x, lib.rng.random())

    @lib.function()
    def note(x) -> None:
        lib.calls.append("noted")

    graph = fd.trace(lambda x: note(shake(x)), vector())
    assert names(graph.decompose(shake, note)) == "shake note"


def test_an_inlined_body_gets_its_arguments_as_its_caller_passed_them(lib, namespace):
    seen = []

    def spy(*args, **kwargs):
        seen.append((args[1:], kwargs))
        return lib.neg(args[0])

    spy.__wrapped__ = lambda x, a=1, /, b=2, c=3, *rest, d=4: None
    op = fd.op(spy, name=f"{namespace}::spied")
    graph = fd.trace(lambda x: [op(x), op(x, 5, c=6, d=4), op(x, 1, 2, 3, 9, d=0)], vector())
    seen.clear()
    assert names(graph.decompose(op)) == "neg neg neg"
    assert seen == [((), {}), ((5,), {"c": 6, "d": 4}), ((1, 2, 3, 9), {"d": 0})]


@pytest.mark.parametrize("default", [slice(None), {}, [], ([], 1), np.ones(1)], ids=repr)
def test_a_kernel_that_lacks_a_parameter_runs_whatever_its_default(lib, default):
    @lib.function(dispatch_on="x")
    def pick(x, first=default, *, second=default):
        return lib.neg(x)

    def fn(x):
        return pick(lib.same(x)), pick(x, [0])

    pick.register("numpy", lambda x: 2 * x)
    graph = fd.trace(fn, vector())
    for each in (fn, graph, graph.simplify(), graph.decompose(lib.same)):
        np.testing.assert_equal(each(vector()), (2 * vector(), -vector()))


def test_a_default_kernel_that_lacks_a_parameter_is_inlined_only_at_the_default(lib, write_module):
    @lib.function(dispatch_on="x")
    def pick(x, index=slice(None)):
        return x[index]

    graph = fd.trace(lambda x: (pick(x), pick(x, slice(1))), vector())
    module = write_module(f"def kernel(x): return fd.ops['{lib.neg.name}'](x)")
    for kernel in (lib.neg, f"{module}:kernel"):
        with pick.register("default", kernel, override=True):
            assert names(graph.decompose(pick)) == "neg pick"


def test_inlined_nodes_run_under_the_outer_guards_and_their_own(lib, layer, keep):
    keep(lib.neg.register(layer, lambda x: x * 10))

    @lib.function()
    def mixed(x):
        with fd.exclude(layer):
            plain = lib.neg(x)
        return lib.add(plain, lib.neg(x))

    graph = fd.trace(fd.include(layer)(mixed), vector()).decompose(mixed)
    assert (names(graph), list(graph(vector()))) == ("neg neg add", [9, 18, 27])


def test_decompose_leaves_a_default_kernel_in_cpp(cpp, native):
    ops = [op for op in fd.ops.values() if op.name.startswith(("cpp::", "native::"))]
    assert any(op.kernel("default") for op in ops)
    op = next(op for op in ops if op.kernel("default") and "(Tensor x) ->" in str(op.schema))
    with op.register("numpy", lambda x: x, override=True):
        graph = fd.trace(op, vector())
    assert graph.decompose(op).nodes == graph.nodes


def test_decompose_refuses_what_is_not_an_op(lib):
    with pytest.raises(TypeError, match="decompose takes ops, not str"):
        fd.trace(lib.neg, vector()).decompose("neg")


def test_stack_traces_are_inherited_lazily_in_order_and_without_repeats(lib, monkeypatch):
    def fn(x):
        first = lib.sub(x, x)
        second = lib.sub(x, x)
        return lib.add(first, second)

    reads, getline = [], linecache.getline
    monkeypatch.setattr(linecache, "getline", lambda *args: reads.append(args) or getline(*args))
    source = graph = fd.trace(fn, vector())
    for _ in range(50):
        graph = graph.decompose(lib.sub).simplify()
    assert (names(graph), reads) == ("neg add add", [])
    first, second, last = (node.stack_traces for node in source.nodes)
    assert [node.stack_traces for node in graph.nodes] == [first + second, first + second, last]
    assert "second = lib.sub" in second[0]


def test_long_graphs_pass_and_are_freed_without_recursion(run_python, many_nodes):
    printed = run_python(f"""
        import numpy as np

        @fd.op
        def step(x):
            return x + 1

        @fd.op
        def outer(x):
            return step(x)

        def chain(x):
            x = outer(x)  # so that every later node is made anew
            for _ in range({many_nodes}):
                x = step(x)
            return x

        graph = fd.trace(chain, np.zeros(1)).decompose(outer).simplify()
        print(len(graph.nodes), graph(np.zeros(1))[0])
        del graph
    """)
    assert printed == f"{many_nodes + 1} {many_nodes + 1}.0"
