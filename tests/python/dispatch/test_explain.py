"""explain: what it says, and that real calls and a model of the rules agree with it."""

import contextlib
import random
import re
import types

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)


def section(text, title):
    """The indented lines under a title."""
    found = re.search(rf"^{title}:.*\n?((?: .*\n?)*)", text, re.MULTILINE)
    return [line.strip() for line in found[1].splitlines()] if found else []


def line_with(text, title, word):
    (line,) = (line for line in section(text, title) if word in line)
    return line


def place_of(function):
    return f"{__file__}:{function.__code__.co_firstlineno}"


def test_the_chain_gives_each_steps_name_file_and_line(op):
    def fast(x):
        raise AssertionError("explain runs no kernel")

    op.register("default", fast)
    op.register("numpy", fast)
    first, second = section(op.explain(X), "Chain")
    assert re.fullmatch(rf"1\. the 'numpy' kernel: \S*fast at {re.escape(__file__)}:\d+", first)
    assert second.startswith("2. the default kernel")


def test_modes_and_wrappers_are_in_the_chain_and_are_not_run(op):
    class Watch(fd.Mode):
        def dispatch(self, op, args, kwargs):
            raise AssertionError("explain runs no mode")

    class Box:
        @classmethod
        def __fastdispatch__(cls, op, args, kwargs):
            raise AssertionError("explain runs no wrapper")

    with Watch():
        first, second = section(op.explain(Box()), "Chain")
    assert re.fullmatch(rf"1\. the mode \S*Watch at {re.escape(place_of(Watch.dispatch))}", first)
    assert re.fullmatch(rf"2\. the wrapper \S*Box at {re.escape(__file__)}:\d+", second)


def test_each_key_is_traced_to_its_argument_or_guard(define, layers):
    class Tagged:
        __fastdispatch_keys__ = fd.KeySet(layers.low)

    op = define("f(Tensor first, Tensor[] rest) -> Tensor")
    fd.enable(layers.second)
    try:
        with fd.include(layers.high):
            text = op.explain(Tagged(), [1, X])
    finally:
        fd.disable(layers.second)
    assert "'first'" in line_with(text, "Keys", "tests.low")
    assert "'rest[1]'" in line_with(text, "Keys", "'numpy'")
    assert "include" in line_with(text, "Keys", "tests.high")
    assert re.search("enable|process", line_with(text, "Keys", "tests.second"))


def test_a_kernel_outside_the_chain_has_its_reason(op, layers):
    for key in ("numpy", "torch", layers.first, layers.second):
        op.register(key, lambda x: None)
    with fd.include(layers.first), fd.exclude(layers.first):
        text = op.explain(X)
    assert len(section(text, "Not in the chain")) == 3
    assert "exclude" in line_with(text, "Not in the chain", "tests.first")
    assert "exclude" not in line_with(text, "Not in the chain", "tests.second")
    assert "'numpy'" in line_with(text, "Not in the chain", "'torch'")


def test_an_undeclared_array_is_named_as_the_reason(op):
    op.register("numpy", lambda x: None)
    text = op.explain(np.ma.ones(2))
    assert "undeclared array" in text
    assert line_with(text, "Not in the chain", "the 'numpy' kernel")


def test_an_overridden_kernel_is_listed_outside_the_chain(op):
    def old(x): ...
    def new(x): ...

    op.register("numpy", old)
    op.register("numpy", new)
    text = op.explain(X)
    assert line_with(text, "Chain", "new at ")
    assert line_with(text, "Not in the chain", "old at ")


def test_a_kernel_that_lacks_a_parameter_declines_only_when_it_is_used(define):
    op = define("f(Tensor x, *, int newer=0) -> Tensor")
    op.register("numpy", lambda x: None)
    assert "declines" not in section(op.explain(X), "Chain")[0].split(".py")[-1]
    assert re.search(r"\(declines: .*newer.*\)$", section(op.explain(X, newer=1), "Chain")[0])


def test_a_layer_that_is_handling_the_call_is_outside_the_chain(op, layer):
    op.register(layer, op.explain)
    with fd.include(layer):
        assert "while it handles" in line_with(op(X), "Not in the chain", layer.name)


def test_a_cpp_kernel_has_its_place(native):
    assert re.search(r"kernels\.cpp:\d+", section(native.scale.explain(X), "Chain")[0])


def test_a_bad_call_is_the_same_error_as_without_explain(op):
    with pytest.raises(TypeError) as real:
        op(X, X)
    with pytest.raises(TypeError) as explained:
        op.explain(X, X)
    assert str(explained.value) == str(real.value)


def test_an_argument_may_have_any_name(define):
    op = define("f(Tensor self, Tensor op, Tensor args) -> Tensor")
    assert "'self'" in line_with(op.explain(self=X, op=1, args=2), "Keys", "'numpy'")


@pytest.fixture(scope="module")
def arrays():
    """An array of each backend that random cases use. Two of them share the top priority."""
    made = {fd.key("numpy"): X}
    for name, priority in [("tie_a", 5), ("tie_b", 5), ("middle", 1)]:
        cls = type("Array", (), {})
        made[fd.backend(f"tests.{name}", types=(cls,), priority=priority)] = cls()
    return made


class Case:
    """Random kernels, guards, modes and wrappers. Every step notes its label, and declines.

    A label is "step" and a number, and is the name of the step's function or class.
    """

    def __init__(self, rng, op, layers, arrays, stack):
        self.rng, self.op, self.layers, self.arrays, self.stack = rng, op, layers, arrays, stack
        self.ran, self.count = [], 0
        self.slots, self.outdated, self.modes = {}, set(), []
        self.guards, self.included_backend, self.enabled = {}, None, set()
        base = self.new_class()
        self.wrappers = [base, self.new_class(base), self.new_class()]
        self.add_kernels()
        self.enter_guards()

    def new_label(self):
        self.count += 1
        return f"step{self.count}_"

    def note(self, label, op):
        if op is self.op:  # and not the op through which C++ makes its call
            self.ran.append(label)
        return NotImplemented

    def new_class(self, *bases):
        label = self.new_label()

        def handle(self_or_cls, op, args, kwargs):
            return self.note(label, op)

        if fd.Mode in bases:
            return type(label, bases, {"dispatch": handle})
        return type(label, bases, {"__fastdispatch__": classmethod(handle)})

    def maybe_add(self, key, *, backend=None, fallback=None):
        if self.rng.random() < 0.4:
            return
        label = self.slots[key, backend or fallback] = self.new_label()
        current, outdated, general = (
            lambda x, rest, *, newer: self.note(label, self.op),
            lambda x, rest: self.note(label, self.op),
            lambda op, args, kwargs: self.note(label, op),
        )
        function = general if fallback else self.rng.choice([current, current, outdated])
        function.__code__ = function.__code__.replace(co_name=label, co_qualname=label)
        if function is outdated:
            self.outdated.add(label)
        if fallback:
            namespace = self.op.name.partition("::")[0] if fallback == "namespace" else None
            self.stack.enter_context(fd.fallback(key, function, namespace=namespace))
        else:
            self.stack.enter_context(self.op.register(key, function, backend=backend))

    def add_kernels(self):
        self.maybe_add("default")
        for key in [*self.layers, *self.arrays]:
            self.maybe_add(key)
            self.maybe_add(key, fallback="namespace")
        for layer in self.layers:
            self.maybe_add(layer, fallback="global")
            for backend in self.arrays:
                self.maybe_add(layer, backend=backend)

    def enter_guards(self):
        for _ in range(self.rng.randrange(8)):
            layer, backend = self.rng.choice(self.layers), self.rng.choice(list(self.arrays))
            match self.rng.choice(["include", "include", "exclude", "enable", "backend", "mode"]):
                case "include" | "exclude" as guard:
                    self.stack.enter_context(getattr(fd, guard)(layer))
                    self.guards[layer] = guard
                case "enable":
                    fd.enable(layer)
                    self.stack.callback(fd.disable, layer)
                    self.enabled.add(layer)
                case "backend":
                    self.stack.enter_context(fd.include(backend))
                    self.included_backend = backend
                case "mode":
                    self.modes.append(self.new_class(fd.Mode))
                    self.stack.enter_context(self.modes[-1]())

    def new_argument(self):
        """An object, with what the model needs to know of it."""
        kinds = ["array", "tagged", "wrapper", "undeclared", "scalar", "other"]
        (kind,) = self.rng.choices(kinds, weights=[8, 3, 3, 1, 2, 1])
        backend, layers = self.rng.choice(list(self.arrays)), self.rng.sample(self.layers, 2)
        value = {
            "array": self.arrays[backend],
            "tagged": type("Tagged", (), {"__fastdispatch_keys__": fd.KeySet(backend, *layers)})(),
            "wrapper": self.rng.choice(self.wrappers)(),
            "undeclared": np.ma.ones(1),
            "scalar": np.float32(1),
            "other": "text",
        }[kind]
        return types.SimpleNamespace(
            kind=kind,
            value=value,
            backend=backend if kind in ("array", "tagged") else None,
            layers=layers if kind == "tagged" else [],
        )


def model_backend(case, arguments):
    kinds = {each.kind for each in arguments}
    if kinds & {"wrapper", "undeclared"}:
        return None
    if carried := {each.backend for each in arguments if each.backend}:
        top = [key for key in carried if key.priority == max(each.priority for each in carried)]
        return top[0] if len(top) == 1 else None
    return case.included_backend or (fd.key("numpy") if "scalar" in kinds else None)


def model_wrappers(arguments):
    ordered = []
    for cls in dict.fromkeys(type(each.value) for each in arguments if each.kind == "wrapper"):
        bases = [index for index, earlier in enumerate(ordered) if issubclass(cls, earlier)]
        ordered.insert(min(bases, default=len(ordered)), cls)
    return ordered


def model_chain(case, arguments):
    """The labels of a call's steps, by the rules of docs/reference/dispatch.md."""
    backend = model_backend(case, arguments)
    layers = {layer for each in arguments for layer in each.layers} | case.enabled | {*case.guards}
    layers -= {layer for layer, guard in case.guards.items() if guard == "exclude"}

    chain = [mode.__name__ for mode in reversed(case.modes)]
    for layer in sorted(layers, key=lambda layer: (-layer.priority, layer.name)):
        kinds = [backend] * (backend is not None) + [None, "namespace", "global"]
        chain += [case.slots.get((layer, kind)) for kind in kinds]
    chain += [wrapper.__name__ for wrapper in model_wrappers(arguments)]
    chain += map(case.slots.get, [(backend, None), (backend, "namespace"), ("default", None)])
    return [label for label in chain if label]


def labels(lines):
    return [label for line in lines for label in re.findall(r"step\d+_", line)]


def steps_run(case, function, *args, **kwargs):
    case.ran.clear()
    with pytest.raises(fd.DispatchError):
        function(*args, **kwargs)
    return case.ran


@pytest.mark.parametrize("seed", range(10))
def test_real_calls_explain_and_a_model_of_the_rules_agree(seed, define, layers, arrays, cpp):
    rng = random.Random(seed)
    op = define("f(Tensor x, Tensor[] rest=[], *, int newer=0) -> Tensor")
    for _ in range(50):
        with contextlib.ExitStack() as stack:
            case = Case(rng, op, list(vars(layers).values()), arrays, stack)
            arguments = [case.new_argument() for _ in range(rng.randint(1, 4))]
            x, *rest = (each.value for each in arguments)
            newer = rng.randrange(2)
            chain = model_chain(case, arguments)
            unfit = [label for label in chain if newer and label in case.outdated]

            ran = steps_run(case, op, x, rest, newer=newer)
            assert ran == [label for label in chain if label not in unfit]

            text = op.explain(x, rest, newer=newer)
            explained, left_out = section(text, "Chain"), section(text, "Not in the chain")
            assert labels(explained) == chain, text
            assert labels(line for line in explained if "(declines: " in line) == unfit, text
            kernels = {label for (_, kind), label in case.slots.items() if kind != "global"}
            assert kernels - set(chain) <= set(labels(left_out)), text
            assert not set(chain) & set(labels(left_out)), text

            assert steps_run(case, cpp.call_boxed, op.name, x) == model_chain(case, arguments[:1])
