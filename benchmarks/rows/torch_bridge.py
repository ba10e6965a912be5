"""What the bridge to torch costs in eager mode."""

from harness.catalog import Group, faster
from harness.timing import Bench, Measurement, expression

GROUP = Group("The torch bridge", position=29)


@GROUP.row("Two tensors, eager, no gradient", "torch.library.custom_op", faster(10))
def eager_call(bench: Bench) -> Measurement:
    import torch

    import fastdispatch as fd
    from fastdispatch.torch import bridge

    x, result = torch.ones(1), torch.ones(1)

    def kernel(a, b):
        return result

    schema = "(Tensor a, Tensor b) -> Tensor"
    op = fd.define(f"bench::bridged{schema}")
    op.register("torch", kernel)
    ours = bridge(op, fake=lambda a, b: torch.empty_like(a))
    peer = torch.library.custom_op("bench::unbridged", kernel, mutates_args=(), schema=schema)
    return bench.race(*(expression("f(x, x)", result, f=f, x=x) for f in (ours, peer)))
