"""User code that runs in the middle of a call. A fault would crash, so each has its own process."""

import textwrap

import pytest

# Every hook runs `Scene.act` and then behaves, so each action can be tried at each hook.
PRELUDE = """
import contextlib, gc, itertools, weakref
import numpy as np

for path in sys.argv[2:]:
    fd.load_library(path)
mixed, call_boxed = fd.ops["arrays::mixed"], fd.ops["cpp::call_boxed"]
layer = fd.layer("a.python")
fd.fallback(layer, lambda op, args, kwargs: op.below(layer)(*args, **kwargs))
fd.ops["cpp::add_fallback"]("a", "pass_on")
backend = fd.backend("mine", from_dlpack=np.from_dlpack)

class Hook:
    def __init__(self, scene):
        self.scene = scene

class Index(Hook):
    def __index__(self):
        self.scene.act()
        return 7

class Guard(Hook, fd.SymInt):
    def guard(self):
        self.scene.act()
        return 7

class Keys(Hook):
    @property
    def __fastdispatch_keys__(self):
        self.scene.act()
        return fd.KeySet()

class Dlpack(Hook):
    def __dlpack__(self, **options):
        self.scene.act()
        return np.arange(3.0).__dlpack__(**options)

fd.backend("mine", types=Dlpack)

class Finaliser(Hook):
    def __del__(self):
        with contextlib.suppress(Stop):  # Python would only print it
            self.scene.act()

class Finalised(Hook):
    "Takes a finaliser out of its list, so that it dies while the list is read."
    def __index__(self):
        del self.scene.numbers[1:2]
        return 7

class Stop(BaseException):
    pass

class Passing(fd.Mode):
    def dispatch(self, op, args, kwargs):
        args, kwargs = op.map_arguments(lambda x: x, args, kwargs)
        return op(*args, **kwargs)

def kernel(xs, numbers, *, n):
    copies = mixed([x for x in xs if isinstance(x, Dlpack | np.ndarray)], None, "")[0]
    return int(sum(copy.sum() for copy in copies) + sum(numbers) + n)

class Scene:
    "An op, and arguments whose lists alone own their items."
    def __init__(self, hook, action):
        self.action, self.times, self.is_acting = action, 0, False
        self.op = fd.define("a::f(Tensor[] xs, int[] numbers, *, int n) -> int")
        self.registration = self.op.register("default", lambda xs, ns, *, n: kernel(xs, ns, n=n))
        self.xs = [np.arange(3.0), np.arange(3.0)]
        self.numbers = [np.int64(1000), np.int64(2000)]
        self.kwargs = {"n": np.int64(4000)}
        self.expected = 7006 + {Keys: 0, Dlpack: 3}.get(hook, 7)
        if hook is Finaliser:
            dying = type("Dying", (Finalised, Finaliser), {})
            self.numbers.insert(1, dying(self))
            self.numbers.insert(2, np.int64(0))  # which the deletion makes the reader skip
        else:
            (self.xs if hook in (Keys, Dlpack) else self.numbers).insert(1, hook(self))

    def act(self):
        if not self.is_acting:
            self.times += 1
            self.is_acting = True
            try:
                self.action(self)
            finally:
                self.is_acting = False

    def call(self, route):
        guard, pick = ROUTES[route]
        with guard():
            return pick(self.op)(self.xs, self.numbers, **self.kwargs)

def raises(scene):
    raise Stop

def calls_ops(scene):
    assert scene.op([np.ones(2)], [np.int64(1)], n=1) == 4
    assert mixed([np.ones(2)], None, "")[2] == "!"

def replaces_the_kernel(scene):
    scene.registration.remove()
    scene.registration = scene.op.register("default", lambda xs, ns, *, n: kernel(xs, ns, n=n))

def removes_the_op(scene):
    scene.op.remove()

def empties_the_arguments(scene):
    scene.xs.clear(), scene.numbers.clear(), scene.kwargs.clear()

def moves_the_arguments(scene):
    for items in scene.xs, scene.numbers:
        items += [None] * 10_000  # reallocates
        del items[-10_000:]

def spoils_the_arguments(scene):
    scene.xs[:] = [object() for _ in scene.xs]
    scene.numbers[:] = [object() for _ in scene.numbers]

def plain(op):
    return op

ROUTES = {
    "direct": (contextlib.nullcontext, plain),
    "below": (contextlib.nullcontext, lambda op: op.below(layer)),
    "overloads": (contextlib.nullcontext, fd.overloads),
    "Python layer": (lambda: fd.include(layer), plain),
    "C++ layer": (lambda: fd.include("tests.cpp"), plain),
    "mode": (Passing, plain),
}

def outcome(hook, action, route):
    "'right', 'another' for a different number, or the class of the error."
    scene = Scene(hook, action)
    try:
        result = "right" if scene.call(route) == scene.expected else "another"
    except (Stop, TypeError, fd.DispatchError) as error:
        result = type(error)
    assert scene.times > 0, (action, route)
    assert not list(fd.local_keys().included) and not list(fd.local_keys().excluded)
    scene.is_acting = True
    scene.op.remove()
    scene.xs.clear(), scene.numbers.clear()
    alive = weakref.ref(scene)
    del scene
    assert alive() is None, (action, route)
    return result

HOOK = globals()[sys.argv[1]]
"""


@pytest.fixture
def run(run_python, library_path):
    """Runs a snippet with freed memory overwritten."""
    libraries = library_path("callers"), library_path("arrays")
    return lambda hook, code: run_python(
        PRELUDE + textwrap.dedent(code), hook, *libraries, env={"PYTHONMALLOC": "debug"}
    )


@pytest.mark.parametrize("hook", ["Index", "Guard", "Keys", "Dlpack", "Finaliser"])
def test_a_hook_may_raise_call_remove_and_change_the_arguments(run, hook):
    code = """
        allowed = {
            raises: {"right" if HOOK is Finaliser else Stop},
            calls_ops: {"right"},
            replaces_the_kernel: {"right"},
            moves_the_arguments: {"right"},
            # Only __dlpack__ runs after the call has picked its kernel.
            removes_the_op: {"right" if HOOK is Dlpack else fd.DispatchError},
            empties_the_arguments: {"right", "another"},
            spoils_the_arguments: {"right", "another", TypeError},
        }
        for action, route in itertools.product(allowed, ROUTES):
            result = outcome(HOOK, action, route)
            assert result in allowed[action], (action, route, result)
        print("survived")
    """
    assert run(hook, code) == "survived"


def test_a_hook_may_change_the_list_that_cpp_is_reading(run):
    code = """
        for action in empties_the_arguments, moves_the_arguments, spoils_the_arguments:
            scene = Scene(HOOK, action)
            print([copy.tolist() for copy in mixed(scene.xs, None, "")[0]] == [[0, 1, 2]] * 3)
            scene.op.remove()
    """
    assert run("Dlpack", code).split() == ["True"] * 3


def test_a_hook_may_disturb_what_only_looks_at_a_call(run):
    code = """
        ROUTES["explain"] = contextlib.nullcontext, lambda op: op.explain
        ROUTES["call_key"] = contextlib.nullcontext, lambda op: op.call_key
        actions = calls_ops, removes_the_op, empties_the_arguments, spoils_the_arguments
        for hook, route in itertools.product([Index, Guard, Keys], ["explain", "call_key"]):
            assert outcome(hook, raises, route) is Stop
            for action in actions:
                assert outcome(hook, action, route) in {"another", TypeError, fd.DispatchError}
        print("survived")
    """
    assert run("Index", code) == "survived"


def test_the_finaliser_of_a_result_that_cpp_drops_may_remove_the_op(run):
    code = """
        class Result:
            def __del__(self):
                op.remove()

        op = fd.define("a::g(Tensor x) -> Tensor")
        op.register("default", lambda x: (Result(), Result()))
        try:
            call_boxed("a::g", 1)
        except TypeError as error:
            print("a::g" in str(error), "a::g" in fd.ops)
    """
    assert run("Index", code) == "True False"


def test_errors_leak_no_reference(run):
    code = """
        class Raising:
            def act(self):
                raise Stop

        op = fd.define("a::f(Tensor[] xs, int[] numbers, *, int n) -> int")
        op.register("default", kernel)
        x, n, scene = np.arange(3.0), np.int64(5000), Raising()
        hooks = index, guard, keys, dlpack = [hook(scene) for hook in (Index, Guard, Keys, Dlpack)]
        calls = [
            ([x], [n, index], {"n": n}),
            ([x], [n], {"n": guard}),
            ([x, keys], [n], {"n": n}),
            ([x, dlpack], [n], {"n": n}),
            ([x], [n, x], {"n": n}),
            ([x], [n], {"n": n, "unknown": x}),
            ([x], [n], {}),
        ]

        def fail_each():
            failures = 0
            for (xs, numbers, kwargs), (enter, pick) in itertools.product(calls, ROUTES.values()):
                try:
                    with enter():
                        pick(op)(xs, numbers, **kwargs)
                except (Stop, TypeError):
                    failures += 1
            assert failures == len(calls) * len(ROUTES)

        def counts():
            gc.collect()
            watched = [op, kernel, x, n, Stop, *hooks, *itertools.chain(*calls)]
            return [sys.getrefcount(each) for each in watched], sys.getallocatedblocks()

        for _ in range(20):
            fail_each()
        references, blocks = counts()
        for _ in range(200):
            fail_each()
        after, blocks_after = counts()
        assert after == references, (references, after)
        assert blocks_after - blocks < 150, (blocks, blocks_after)
        print("none")
    """
    assert run("Index", code) == "none"
