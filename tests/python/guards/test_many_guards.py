"""Long lists of guards and modes, left in any order."""

import contextvars
import gc
import random
import weakref

import pytest

import fastdispatch as fd


class Named(fd.Mode):
    def dispatch(self, op, args, kwargs):
        args[0].append(self)
        return NotImplemented


def observe(op):
    modes = []
    op(modes)
    keys = fd.local_keys()
    return set(keys.included), set(keys.excluded), modes


def observe_nested(op, entered):
    """What the same guards give when they are entered afresh, and none has been left."""

    def run():
        for each in entered:
            each.__enter__()
        return observe(op)

    return contextvars.Context().run(run)


@pytest.mark.parametrize("seed", range(4))
def test_leaving_in_any_order_is_as_if_the_guard_had_never_been_entered(define, layers, seed):
    op, rng = define("f(Any seen) -> ()"), random.Random(seed)
    op.register("default", lambda seen: None)
    some = list(vars(layers).values())
    with fd.include(some[0], "jax"), Named():
        state = fd.capture_state()
    entered, copies = [], []
    makers = [
        lambda: fd.include(*rng.sample(some, 2)),
        lambda: fd.include(rng.choice(["numpy", "torch"])),
        lambda: fd.exclude(rng.choice(some)),
        lambda: rng.choice(entered) if entered and rng.random() < 0.8 else state,
        Named,
    ]

    def run():
        for step in range(500):
            if not entered or rng.random() < (0.7 if step < 200 else 0.35):
                entered.append(rng.choice(makers)())
                entered[-1].__enter__()
            else:
                left = rng.choice([entered[0], entered[-1], rng.choice(entered)])
                left.__exit__(None, None, None)
                del entered[max(at for at, each in enumerate(entered) if each is left)]
            assert observe(op) == observe_nested(op, entered)
            if rng.random() < 0.05:
                copies.append((contextvars.copy_context(), observe(op)))

    contextvars.Context().run(run)
    for context, seen in copies:
        assert context.run(observe, op) == seen


def enter_many(make):
    entered = [make() for _ in range(100)]
    for each in entered:
        each.__enter__()
    entered.pop(0).__exit__(None, None, None)
    return entered


def test_a_guard_that_was_left_cannot_be_left_again(layer):
    guards = enter_many(lambda: fd.include(layer))
    for each in guards:
        assert layer in fd.local_keys().included
        each.__exit__(None, None, None)
        with pytest.raises(RuntimeError, match="not entered"):
            each.__exit__(None, None, None)


def test_a_decorated_generator_keeps_its_own_guards(layers):
    @fd.include(layers.first)
    def generator():
        guards = enter_many(lambda: fd.include(layers.second))
        yield
        yield set(fd.local_keys().included)
        for each in guards:
            each.__exit__(None, None, None)

    running = generator()
    next(running)
    assert not fd.local_keys().included
    assert list(running) == [{layers.first, layers.second}]


def test_modes_are_released_when_they_are_left_or_their_context_is_garbage():
    context = contextvars.Context()
    modes = context.run(enter_many, Named)
    references = [weakref.ref(each) for each in modes]
    context.run(modes.pop(0).__exit__, None, None, None)
    assert references[0]() is None
    modes[0].cycle = context
    del modes, context
    gc.collect()
    assert not any(each() for each in references)
