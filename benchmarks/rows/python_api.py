"""The Python interface around the calls: guards, tags, schemas and the import."""

import compileall
import subprocess
import sys
from pathlib import Path

from harness.catalog import NO_SLOWER, Group, faster
from harness.timing import Bench, Measurement, expression, require, statement

GROUP = Group("Python interface", position=30, charted=True)

SCHEMA = "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
ARRAY_LIBRARIES = {"numpy", "scipy", "torch", "jax", "cupy", "dask"}


@GROUP.row("Make, enter and leave a guard", "torch", faster(3))
def guard(bench: Bench) -> Measurement:
    import torch

    import fastdispatch as fd

    layer = fd.layer("bench.guarded")
    key = torch._C.DispatchKey.AutogradFunctionality
    sides = []
    for make, keys, excluded in [
        (fd.exclude, layer, lambda: layer in fd.local_keys().excluded),
        (
            torch._C._ExcludeDispatchKeyGuard,
            torch._C.DispatchKeySet(key),
            lambda: torch._C._dispatch_tls_is_dispatch_key_excluded(key),
        ),
    ]:
        with make(keys):
            require(excluded(), "the guard excludes its key")
        names = {"guard": make, "keys": keys, "excluded": excluded}
        sides.append(statement("with guard(keys): pass", "not excluded()", **names))
    return bench.race(sides[0], sides[1])


@GROUP.row("tag in op.tags", "torch", faster(10))
def tag(bench: Bench) -> Measurement:
    import torch

    import fastdispatch as fd

    add = torch.ops.aten.add.Tensor
    op = fd.define("bench::tagged(Tensor x) -> Tensor", tags=[tag.name for tag in add.tags])
    return bench.race(
        expression("tag in op.tags", True, tag=fd.Tag.pointwise, op=op),
        expression("tag in op.tags", True, tag=torch.Tag.pointwise, op=add),
    )


@GROUP.row("Parse a schema", "torch", faster(2))
def parse_schema(bench: Bench) -> Measurement:
    import torch

    import fastdispatch as fd

    ours, peer = (
        statement("schema = parse(text)", "str(schema) == text", parse=parse, text=SCHEMA)
        for parse in (fd.parse_schema, torch._C.parse_schema)
    )
    return bench.race(ours, peer)


def import_time(module: str) -> float:
    program = (
        "import sys, time; start = time.perf_counter_ns();"
        f"import {module}; print(time.perf_counter_ns() - start, *sys.modules)"
    )
    elapsed, *modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    require(ARRAY_LIBRARIES.isdisjoint(modules), f"{module} imports no array library")
    return float(elapsed)


@GROUP.row("Import", "uarray", NO_SLOWER)
def importing(bench: Bench) -> Measurement:
    import fastdispatch

    # pip compiled the peer's bytecode, and an editable install has none until it is written.
    compileall.compile_dir(Path(fastdispatch.__file__).parent, quiet=1)
    return bench.take_turns(lambda: import_time("fastdispatch"), lambda: import_time("uarray"), 10)
