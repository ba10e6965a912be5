"""Free-threaded Python and sub-interpreters."""

import sys
import sysconfig

import pytest

IMPORT_IN_SUB_INTERPRETER = '''
import sys
attempt = """
try:
    import fastdispatch
except ImportError as error:
    print(error, flush=True)
"""
if sys.version_info >= (3, 13):
    import _interpreters as interpreters
    interpreter = interpreters.create(sys.argv[1])
else:
    import _xxsubinterpreters as interpreters
    interpreter = interpreters.create(isolated=sys.argv[1] == "isolated")
assert interpreters.run_string(interpreter, attempt) is None
interpreters.destroy(interpreter)
'''

USE_THE_PACKAGE = """
op = fd.define("a::f(Tensor x) -> Tensor")
try:
    op(1)
except fd.DispatchError:
    op.register("default", lambda x: x)
    print(op("works"))
"""


COUNT_DURING_A_CALL = """
def count():
    return sys.getrefcount(op)

def added_by_a_call():
    return op() - count()

import gc
gc.collect()  # which must not pass for a freeze
op = fd.define("a::f() -> int")
op.register("default", count)
print(added_by_a_call())
"""

DROP_DURING_A_CALL = """
import gc, weakref

def kernel(x):
    global op
    op.remove()
    del op
    gc.collect()
    gc.collect()
    print(watch() is not None)
    return x

op = fd.define("a::f(Tensor x) -> Tensor")
op.register("default", kernel)
watch = weakref.ref(op)
print((lambda: op("works"))())  # only a function loads a global without counting it
gc.collect()
print(watch())
"""

START_A_GENERATOR = """
import gc

def hold():
    yield
    held = op
    yield
    yield held("works")

holder = hold()
next(holder)
"""

DROP_UNDER_THE_GENERATOR = """
op = fd.define("a::f(Tensor x) -> Tensor")
op.register("default", lambda x: x)
if sys.argv[1] == "after the op":
    gc.freeze()
next(holder)
op = fd.define("a::f(Tensor x) -> Tensor")
gc.collect()
gc.collect()
print(next(holder))
"""

free_threaded = pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL"
)


@free_threaded
def test_the_gil_stays_off(run_python, monkeypatch):
    monkeypatch.delenv("PYTHON_GIL", raising=False)  # which could force it off
    assert run_python(USE_THE_PACKAGE + "print(sys._is_gil_enabled())") == "works\nFalse"


@free_threaded
@pytest.mark.skipif(sys.version_info < (3, 14), reason="it cannot defer counting")
def test_calling_a_global_op_does_not_write_to_its_count(run_python):
    assert run_python(COUNT_DURING_A_CALL) == "0"


def test_an_op_that_only_its_call_holds_lasts_until_the_call_ends(run_python):
    assert run_python(DROP_DURING_A_CALL) == "True\nworks\nNone"


@pytest.mark.parametrize("when", ["before the import", "before the op", "after the op"])
def test_a_frozen_generator_keeps_its_op_alive(run_python, when):
    first = START_A_GENERATOR + ("gc.freeze()" if when == "before the import" else "")
    source = ("gc.freeze()" if when == "before the op" else "") + DROP_UNDER_THE_GENERATOR
    assert run_python(source, when, first=first) == "works"


@pytest.mark.parametrize("kind", ["legacy", "isolated"])
@pytest.mark.parametrize("before", ["", "import fastdispatch"], ids=["first", "after the main one"])
def test_a_sub_interpreter_is_refused_and_the_main_one_is_unharmed(run_python, kind, before):
    printed = run_python(USE_THE_PACKAGE, kind, first=before + IMPORT_IN_SUB_INTERPRETER)
    refusal, result = printed.splitlines()
    assert refusal.endswith("does not support loading in subinterpreters")
    assert result == "works"
