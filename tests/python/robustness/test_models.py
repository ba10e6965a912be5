"""Random signatures, calls and histories, compared with plain models of what should happen."""

import contextlib
import inspect
import random
from inspect import Parameter

import numpy as np
import pytest

import fastdispatch as fd

KEYWORDS = [*"abcdef", "rest", "more", "unknown"]


def random_signature(rng, *, every_kind):
    """Schemas have no positional-only or variadic parameters; functions have every kind."""
    names = rng.sample("abcdef", rng.randint(0, 6))
    kinds = [Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY]
    kinds += [Parameter.POSITIONAL_ONLY] * every_kind
    parameters, needs_default = [], False
    for name, kind in zip(names, sorted(rng.choices(kinds, k=len(names))), strict=True):
        needs_default = (needs_default and kind != Parameter.KEYWORD_ONLY) or rng.random() < 0.4
        default = -ord(name) if needs_default else Parameter.empty
        parameters.append(Parameter(name, kind, default=default))
    for name, kind in [("rest", Parameter.VAR_POSITIONAL), ("more", Parameter.VAR_KEYWORD)]:
        if every_kind and rng.random() < 0.4:
            parameters.append(Parameter(name, kind))
    return inspect.Signature(sorted(parameters, key=lambda each: each.kind))


def schema_parameters(rng, signature):
    parts = []
    for each in signature.parameters.values():
        if each.kind == Parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        if each.default is Parameter.empty:
            parts.append(f"{rng.choice(['Tensor', 'int', 'Any'])} {each.name}")
        else:
            parts.append(f"{rng.choice(['int', 'int?', 'Scalar'])} {each.name}={each.default}")
    return ", ".join(parts)


def random_call(rng, signature):
    args = tuple(range(rng.randint(0, len(signature.parameters) + 1)))
    unfilled = list(signature.parameters)[len(args) :]
    names = [name for name in KEYWORDS if rng.random() < (0.7 if name in unfilled else 0.06)]
    rng.shuffle(names)
    return args, {name: 100 + index for index, name in enumerate(names)}


def canonical(signature, args, kwargs):
    """What a kernel should get, or None if the call does not fit."""
    # A keyword named like a positional-only parameter belongs to **more. Some versions of
    # `bind` refuse it or give it to the parameter, so it goes in under another name.
    hidden = {n for n, p in signature.parameters.items() if p.kind == Parameter.POSITIONAL_ONLY}
    try:
        bound = signature.bind(*args, **{"_" * (n in hidden) + n: v for n, v in kwargs.items()})
    except TypeError:
        return None
    bound.apply_defaults()
    return bound.args, {name.lstrip("_"): value for name, value in bound.kwargs.items()}


def check_calls(rng, op, signature, layer):
    """Returns, for each call tried, whether it fitted."""
    op.register("numpy", lambda *args, **kwargs: (args, kwargs))
    op.register(layer, op.below(layer))
    outcomes = []
    for _ in range(25):
        args, kwargs = random_call(rng, signature)
        expected = canonical(signature, args, kwargs)
        outcomes.append(expected is not None)
        with fd.include("numpy", *[layer] * rng.randrange(2)):
            if expected is None:
                with pytest.raises(TypeError, match=op.name):
                    op(*args, **kwargs)
            else:
                assert op(*args, **kwargs) == expected, (signature, args, kwargs)
    return outcomes


@pytest.mark.parametrize("seed", range(3))
def test_an_op_from_a_schema_binds_as_inspect_does(seed, define, layer):
    rng, outcomes = random.Random(seed), []
    for index in range(40):
        signature = random_signature(rng, every_kind=False)
        op = define(f"f{index}({schema_parameters(rng, signature)}) -> Any")
        outcomes += check_calls(rng, op, signature, layer)
    assert 0.2 < np.mean(outcomes) < 0.8


@pytest.mark.parametrize("seed", range(3))
def test_an_op_from_a_function_binds_as_inspect_does(seed, namespace, layer):
    rng, outcomes = random.Random(seed), []
    for index in range(40):
        signature = random_signature(rng, every_kind=True)
        scope = {"__name__": __name__}
        exec(f"def body{signature}: return dict(locals())", scope)
        op = fd.op(scope["body"], name=f"{namespace}::f{index}")
        assert inspect.signature(op) == signature
        for args, kwargs in (random_call(rng, signature) for _ in range(10)):
            if canonical(signature, args, kwargs) is not None:
                assert op(*args, **kwargs) == scope["body"](*args, **kwargs)
        outcomes += check_calls(rng, op, signature, layer)
    assert 0.2 < np.mean(outcomes) < 0.8


class Recorder(fd.Mode):
    def __init__(self, record):
        self.record = record

    def dispatch(self, op, args, kwargs):
        return self.record()


class History:
    """Changes the dispatcher at random, and keeps a list of what has not been undone."""

    def __init__(self, rng, op, namespace, layers):
        self.rng, self.op, self.namespace = rng, op, namespace
        self.layers = [layers.high, layers.first, layers.second, layers.low]  # in dispatch order
        self.backends = [fd.key("numpy"), fd.key("torch")]
        self.live = {}  # from serial number, oldest first, to (what, key, context manager)
        self.ran = []

    def add(self, serial):
        def record(*_):
            self.ran.append(serial)
            return NotImplemented

        what = self.rng.choice(["kernel", "kernel", "fallback", "include", "exclude", "mode"])
        key = self.rng.choice(self.layers + self.backends * (what != "exclude"))
        if what == "kernel" and self.rng.random() < 0.2:
            key = "default"
        manager = {
            "kernel": lambda: self.op.register(key, record),
            "fallback": lambda: fd.fallback(key, record, namespace=self.namespace),
            "include": lambda: fd.include(key),
            "exclude": lambda: fd.exclude(key),
            "mode": lambda: Recorder(record),
        }[what]()
        manager.__enter__()
        self.live[serial] = what, key, manager

    def undo(self, serial):
        self.live.pop(serial)[2].__exit__(None, None, None)

    def chain(self, carried_backend):
        """The serial numbers of the steps that a call should run."""
        newest, guards, modes, included_backend = {}, {}, [], None
        for serial, (what, key, _) in self.live.items():
            newest[what, key] = serial
            if what == "mode":
                modes.insert(0, serial)
            elif what in {"include", "exclude"}:
                guards[key] = what
                included_backend = key if key in self.backends else included_backend
        keys = [layer for layer in self.layers if guards.get(layer) == "include"]
        keys += [carried_backend or included_backend, "default"]
        slots = [(what, key) for key in keys for what in ("kernel", "fallback")]
        return modes + [newest[slot] for slot in slots if slot in newest]

    def steps_run(self, argument):
        self.ran.clear()
        with pytest.raises(fd.DispatchError):
            self.op(argument)
        return self.ran


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_registering_removing_entering_and_leaving(seed, op, namespace, layers):
    rng = random.Random(seed)
    history = History(rng, op, namespace, layers)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(lambda: [history.undo(serial) for serial in list(history.live)])
        for serial in range(400):
            if rng.randrange(40) < len(history.live):
                history.undo(rng.choice(list(history.live)))
            else:
                history.add(serial)
            assert history.steps_run(np.ones(1)) == history.chain(fd.key("numpy"))
            assert history.steps_run("no array") == history.chain(None)
    assert history.steps_run(np.ones(1)) == []
