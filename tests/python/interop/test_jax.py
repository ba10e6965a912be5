"""The jax backend serves arrays and every kind of tracer."""

import numpy as np
import pytest

import fastdispatch as fd

jax = pytest.importorskip("jax")
jnp = jax.numpy

TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": lambda f: jax.grad(lambda x: f(x).sum()),
    "vmap": jax.vmap,
    "jit of vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(f))),
    "jacfwd": jax.jacfwd,
    "checkpoint": jax.checkpoint,
    "scan": lambda f: lambda x: jax.lax.map(f, x),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_the_jax_kernel_runs_under_a_transform(op, transform):
    op.register("default", lambda x: -x)
    op.register("jax", lambda x: x**3)
    x = jnp.arange(3.0)
    np.testing.assert_allclose(transform(op)(x), transform(lambda x: x**3)(x))


def test_a_tracer_in_a_list_outranks_a_numpy_array(define):
    op = define("total(Tensor[] xs) -> Tensor")
    op.register("numpy", lambda xs: xs[0])
    op.register("jax", lambda xs: xs[0] + xs[1])
    assert jax.jit(lambda x: op([np.ones(2), x]))(jnp.ones(2)).tolist() == [2, 2]


def test_a_random_key_is_a_jax_array():
    assert fd.backend_of(jax.random.key(0)) == fd.key("jax")


def test_jit_keeps_the_guards_that_it_traced_under(op, layer):
    op.register("jax", lambda x: x)
    op.register(layer, lambda x: -x)
    jitted = jax.jit(op)
    with fd.include(layer):
        assert jitted(jnp.ones(())) == -1
    assert jitted(jnp.ones(())) == -1


@pytest.mark.parametrize("name", ["jit", "grad", "vmap"])
def test_a_cpp_kernel_refuses_a_tracer(kernels, name):
    with pytest.raises(BufferError, match="arrays::copy"):
        TRANSFORMS[name](kernels.copy)(jnp.ones(3))
