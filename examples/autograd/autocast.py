"""Mixed precision, as a layer: inside `autocast`, matrices are multiplied in float32."""

from nn_ops import cast, matmul

import fastdispatch as fd

# Above autograd, which so records the casts and gives each weight a gradient of its own dtype.
layer = fd.layer("nn_ops.autocast", priority=10)
autocast = fd.include(layer)


@matmul.register(layer)
def _(a, b):
    return matmul.below(layer)(cast(a, "float32"), cast(b, "float32"))
