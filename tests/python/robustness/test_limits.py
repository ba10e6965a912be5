"""Past each limit of docs/reference/limits.md the refusal is clear, in little time and memory."""

import os
import re
import sys

import pytest

pytest.importorskip("resource")

# A sanitizer reserves terabytes of address space, and is several times slower.
SANITIZED = bool(re.search(r"(a|t|ub)san", os.environ.get("LD_PRELOAD", "")))

PRELUDE = f"""
import contextlib, functools, io, itertools, resource, runpy

resource.setrlimit(resource.RLIMIT_CPU, ({60 if SANITIZED else 10},) * 2)
if {sys.platform == "linux" and not SANITIZED}:
    with open("/proc/self/statm") as sizes:
        mapped = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 512 * 2**20,) * 2)

fd.load_library(sys.argv[1])
op = fd.define("a::f(Any x) -> Any")
op.register("default", lambda x: x)

def fill(make):
    for index in itertools.count():
        make(f"name{{index}}")

def nested(depth, width=1):
    return functools.reduce(lambda inner, _: [inner] * width, range(depth), 0)

def schema(parameters, returns=""):
    fd.define(f"a::g({{parameters}}) -> ({{returns}})")

def names(stem, separator):
    return separator.join(f"{{stem}}{{index}}" for index in range(4000))

def function_of(parameters):
    return eval(f"lambda {{parameters}}: 0", {{"__name__": "a"}})

def recurse():
    with op.register("default", op):
        op(1)

def generate(text, shards):
    source, out = sys.argv[2] + "/ops.yaml", sys.argv[2] + "/out"
    with open(source, "w") as file:
        file.write(text)
    sys.argv[1:] = ["gen", source, "--namespace=a", "--out", out, f"--shards={{shards}}"]
    with contextlib.redirect_stderr(io.StringIO()) as message:
        try:
            runpy.run_module("fastdispatch", run_name="__main__")
        except SystemExit as stop:
            raise SystemExit(stop.code, message.getvalue()) from None
"""

REFUSALS = {
    "fill(fd.layer)": "RegistrationError.*at most 50 layers",
    "fill(fd.backend)": "RegistrationError.*at most 1022 backends",
    "fill(fd.Tag)": "RegistrationError.*at most 64 tags",
    "fd.layer('n' * 10**7)": "ValueError.*1 to 255 bytes",
    "fd.backend('é' * 128)": "ValueError.*1 to 255 bytes",
    "fd.Tag('n' * 256)": "ValueError.*1 to 255 bytes",
    "fd.layer('a.high', priority=2**31)": "OverflowError.*priority",
    "fd.KeySet('numpy', 'torch')": "ValueError.*at most one backend",
    "schema(' ' * 10**7)": "SchemaError.*limit of 64 KiB",
    "schema(names('int a', ','))": "SchemaError.*limit of 255 parameters",
    "fd.op(function_of(names('a', ',')), name='a::g')": "SchemaError.*limit of 255 parameters",
    "schema('', names('int a', ','))": "SchemaError.*limit of 255 returns",
    "schema('Tensor(' + names('a', '|') + ') x')": "SchemaError.*limit of 255 alias sets",
    "schema('Future(' * 9000)": "SchemaError.*limit of 32",
    "schema('Any x=' + '[' * 60_000)": "SchemaError.*limit of 32",
    "schema('int[1000000000000] x=1')": "SchemaError.*limits of 1 and 1024",
    "schema('int x=' + '9' * 60_000)": "SchemaError.*64",
    "fd.ops['native::echo_int'](1 << 10**7)": "OverflowError.*echo_int.*64 bits",
    "recurse()": "RecursionError.*(10000|too deep)",
    "fd.include('numpy')(fd.ops['native::arange'])(2**62)": "ValueError.*too large",
    "fd.trace(len, [[[0] * 1000] * 1000] * 1000)": "ValueError.*over 1,000,000 items",
    "op.call_key(nested(100_000))": "ValueError.*nested over 64 deep",
    "op.call_key(nested(60, width=2))": "ValueError.*at most 4194304 fields",
    "fd.trace(op, nested(100_000))": "ValueError.*nested over 64 deep",
    "generate('', 10**9)": "SystemExit.*1 to 256",
    "generate('[' * 100_000, 1)": "SystemExit.*nested too deeply: the limit is 32",
}


@pytest.mark.parametrize(("statement", "refusal"), REFUSALS.items(), ids=list(REFUSALS))
def test_past_a_limit_the_refusal_is_quick_and_clear(
    run_python, library_path, tmp_path, statement, refusal
):
    if statement.startswith("generate"):
        pytest.importorskip("yaml")
    code = f"""
try:
    {statement}
except (Exception, SystemExit) as error:
    print(type(error).__name__, ascii(str(error)))
assert op("still works") == "still works" and "a::g" not in fd.ops
"""
    output = run_python(PRELUDE + code, library_path("kernels"), tmp_path)
    assert re.match(refusal, output), output
    assert len(output) < 700
