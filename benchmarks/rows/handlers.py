"""What modes, wrappers and caching kernels do on every call."""

from typing import Any

from harness.catalog import Group, faster
from harness.timing import Bench, Measurement, Side, expression, require

GROUP = Group("Modes and wrappers", position=25, charted=True)


def first(x: object, y: object) -> object:
    return x


@GROUP.row("A pass-through mode", "TorchDispatchMode", faster(10))
def mode(bench: Bench) -> Measurement:
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    import fastdispatch as fd

    class Ours(fd.Mode):
        calls = 0

        def dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
            self.calls += 1
            return op(*args, **kwargs)

    class Theirs(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            self.calls += 1
            return op(*args, **kwargs)

    x, y = torch.ones(1), torch.ones(1)

    def under(mode: Ours | Theirs, op: object) -> Side:
        calls = expression("op(x, y)", x, op=op, x=x, y=y)

        def side(n: int) -> float:
            mode.calls = 0
            with mode:
                each = calls(n)
            require(mode.calls == n, "the mode sees every call")
            return each

        return side

    schema = "moded(Tensor x, Tensor y) -> Tensor"
    op = fd.define(f"bench::{schema}")
    op.register("torch", first)
    library = torch.library.Library("bench_modes", "DEF")
    bench.callback(library._destroy)
    library.define(schema)
    library.impl("moded", first, "CPU")
    return bench.race(under(Ours(), op), under(Theirs(), torch.ops.bench_modes.moded.default))


@GROUP.row("Correct the aliasing of an in-place op", "torch", faster(10))
def aliasing(bench: Bench) -> Measurement:
    import torch
    from torch.utils._python_dispatch import return_and_correct_aliasing

    import fastdispatch as fd

    add_ = torch.ops.aten.add_.Tensor
    ours = fd.define(str(add_._schema).replace("aten::", "bench::"))
    x, y, out = torch.ones(1), torch.ones(1), torch.ones(1)
    code, call = "correct(op, args, kwargs, out)", {"args": (x, y), "kwargs": {}, "out": out}
    return bench.race(
        expression(code, x, correct=fd.return_and_correct_aliasing, op=ours, **call),
        expression(code, x, correct=return_and_correct_aliasing, op=add_, **call),
    )


@GROUP.row("Make a call key and look it up", "a tuple", faster(2))
def call_key(bench: Bench) -> Measurement:
    import numpy as np

    import fastdispatch as fd

    op = fd.define("bench::planned(Tensor x, Tensor y, int axis) -> Tensor")
    names = {"op": op, "x": np.ones((64, 32)), "y": np.ones((32, 16)), "axis": 1}
    # The tuple is written out in line, and is spared the arrays' keys, which their class settles.
    array = "type({0}), {0}.dtype, {0}.shape, {0}.strides, {0}.device"
    by_hand = f"(op, {array.format('x')}, {array.format('y')}, type(axis), axis)"
    plan = object()
    ours, peer = (
        expression(f"plans[{key}]", plan, plans={eval(key, {}, names): plan}, **names)
        for key in ("op.call_key(x, y, axis)", by_hand)
    )
    return bench.race(ours, peer)
