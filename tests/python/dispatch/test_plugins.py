"""fd.load_plugins with really installed packages, and kernels named by string."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(1)
HEAD = "import fastdispatch as fd\nimport host\n"
HOST = """
import fastdispatch as fd

@fd.op
def f(x):
    return "default"

def add_kernel(key):
    f.register(key, lambda x: key)

fd.load_plugins("host.backends")
"""
BROKEN = """
from . import sound
host.f.register("numpy", lambda x: "broken")
host.f.register("default", lambda x: "broken", override=True)
host.add_kernel("cupy")
fd.fallback("dask", lambda op, args, kwargs: 0, namespace="host")
fd.define("broken::defined(Tensor x) -> Tensor")
fd.op(lambda x: 0, name="broken::decorated")
raise OSError("no driver")
"""
GOOD = """
host.f.register("numpy", "good.kernels:f")
try:
    from . import optional
except ImportError:
    pass
ready = True
"""
# Each package's entry points, then its files.
PACKAGES = {
    "host": ("", {"__init__": HOST}),
    "broken": (
        "[host.backends]\na_broken = broken",
        {"__init__": HEAD + BROKEN, "sound": HEAD + "host.f.register('jax', lambda x: 0)"},
    ),
    "good": (
        "[host.backends]\nb_good = good:ready",
        {
            "__init__": HEAD + GOOD,
            "kernels": "def f(x): return 'good'",
            "optional": HEAD + "host.f.register('torch', lambda x: 0)\nimport absent",
        },
    ),
    "compiled": (
        "[compiled]\nfast = compiled",
        {"__init__": "import os, fastdispatch as fd\nfd.load_library(os.environ['LIBRARY'])"},
    ),
    "odd": (
        "[odd]\na = odd.exits\nb = odd.absent\nc = odd:absent\nd = odd.fine\n[stop]\na = odd.stop",
        {
            "__init__": "",
            "exits": "raise SystemExit(3)",
            "fine": "import fastdispatch as fd\nfd.define('odd::fine() -> ()')",
            "stop": "import fastdispatch as fd\nfd.define('odd::f() -> ()')\n"
            "raise KeyboardInterrupt",
        },
    ),
}


def build_wheel(folder, name, entry_points, modules):
    info = f"{name}-1.0.dist-info"
    files = {f"{name}/{module}.py": text for module, text in modules.items()} | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for each, text in files.items():
            wheel.writestr(each, text)
    return path


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a process that sees the packages."""
    folder = tmp_path_factory.mktemp("plugins")
    wheels = [build_wheel(folder, name, *parts) for name, parts in PACKAGES.items()]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--target", folder / "site", *wheels], check=True)
    path = filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(path), "FASTDISPATCH_NO_PLUGINS": ""}


@pytest.fixture
def run(run_python, installed):
    """Runs a snippet that finds the warnings so far in `seen`, and returns its lines."""
    first = (
        "import warnings; seen = []; warnings.simplefilter('always', RuntimeWarning); "
        "warnings.showwarning = lambda message, *rest: seen.append(str(message))"
    )
    return lambda source, **env: run_python(source, env=installed | env, first=first).splitlines()


def test_a_broken_plugin_is_one_warning_and_the_next_one_works(run):
    warning, result = run("""
        import host, numpy
        fd.load_plugins("host.backends")
        print(*seen, host.f(numpy.ones(1)), sep="\\n")
    """)
    assert all(each in warning for each in ("a_broken", "broken 1.0", "OSError: no driver"))
    assert result == "good"


def test_only_what_the_failed_modules_registered_is_gone(run):
    assert run("""
        import host
        print([key for key in ("cupy", "jax", "numpy", "torch") if host.f.kernel(key)])
        print(list(fd.ops), host.f(1), "fallback" in host.f.table())
    """) == ["['jax', 'numpy']", "['host::f'] default False"]


@pytest.fixture
def run_plugin(run, tmp_path):
    """Runs a snippet beside a plugin of the group `local`, whose package is made of `modules`."""

    def run_beside(source, modules, **env):
        with zipfile.ZipFile(
            build_wheel(tmp_path, "local", "[local]\na = local", modules)
        ) as wheel:
            wheel.extractall(tmp_path)
        return run(source, PYTHONPATH=str(tmp_path), **env)

    return run_beside


def test_what_a_failed_import_enabled_or_loaded_is_undone(run_plugin, library_path):
    optional = (
        "import os, fastdispatch as fd\n"
        "fd.enable('failed'), fd.enable('both'), fd.enable('before'), fd.disable('stays')\n"
        "fd.load_library(os.environ['ARRAYS']), fd.load_library(os.environ['EARLY'])\n"
        "import absent"
    )
    main = (
        "import contextlib, fastdispatch as fd\n"
        "with contextlib.suppress(ImportError): from . import optional\n"
        "fd.enable('both')"
    )
    source = """
        import os
        probe, on = fd.define("a::probe() -> ()"), []
        for name in ("before", "both", "failed", "stays"):
            probe.register(fd.layer(name), lambda name=name: on.append(name) or NotImplemented)
        probe.register("default", lambda: None)
        fd.enable("before"), fd.enable("stays")
        fd.load_plugins("local")
        probe()
        print(on, list(fd.ops), fd.define("early::twice(int n) -> int").kernel("default"))
        fd.load_library(os.environ["EARLY"])
        print(fd.ops["early::twice"](2))
    """
    libraries = {name.upper(): str(library_path(name)) for name in ("arrays", "early")}
    assert run_plugin(source, {"__init__": main, "optional": optional}, **libraries) == [
        "['before', 'both', 'stays'] ['a::probe'] None",
        "4",
    ]


def test_a_kernel_from_a_thread_of_a_failed_plugin_is_removed_too(run_plugin):
    plugin = (
        "import threading, fastdispatch as fd\n"
        "def add(): fd.ops['a::f'].register('default', lambda: 'broken', override=True)\n"
        "thread = threading.Thread(target=add); thread.start(); thread.join()\n"
        "raise OSError"
    )
    source = """
        f = fd.op(lambda: "body", name="a::f")
        fd.load_plugins("local")
        print(f())
    """
    assert run_plugin(source, {"__init__": plugin}) == ["body"]


def test_a_greenlet_that_runs_while_a_plugin_waits_keeps_what_it_registers(run_plugin):
    pytest.importorskip("greenlet")
    plugin = (
        "import greenlet, fastdispatch as fd\n"
        "greenlet.getcurrent().parent.switch()\n"
        "fd.define('a::broken() -> ()')\n"
        "raise OSError"
    )
    source = """
        import greenlet
        loader = greenlet.greenlet(fd.load_plugins)
        loader.switch("local")
        fd.define("a::mine() -> ()")
        loader.switch()
        print(len(seen), *fd.ops)
    """
    assert run_plugin(source, {"__init__": plugin}) == ["1 a::mine"]


def test_a_plugin_may_be_imported_before_its_library(run):
    source = "import good, host; print(len(seen), 'plugin b_good' in host.f.table())"
    assert run(source) == ["1 True"]


def test_an_exit_and_a_missing_module_or_attribute_are_warnings(run):
    assert run("fd.load_plugins('odd'); print(len(seen), *fd.ops)") == ["3 odd::fine"]


@pytest.mark.parametrize(("group", "left"), [("odd", "['odd::fine']"), ("stop", "[]")])
def test_warnings_as_errors_and_interrupts_leave_a_sound_registry(run, group, left):
    assert run(f"""
        warnings.simplefilter("error", RuntimeWarning)
        try:
            fd.load_plugins({group!r})
        except (RuntimeWarning, KeyboardInterrupt):
            print(list(fd.ops))
    """) == [left]


def test_a_package_with_malformed_entry_points_does_not_stop_the_others(run, tmp_path):
    info = tmp_path / "mangled-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mangled\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[other]\nno equals sign\n")
    assert run(f"""
        sys.path.append({str(tmp_path)!r})
        import host
        print("mangled" in seen[0], "good" in sys.modules)
    """) == ["True True"]


@pytest.mark.parametrize(("value", "expected"), [("1", "0 False"), ("0", "1 True")])
def test_the_environment_turns_plugins_off(run, value, expected):
    source = "import host; print(len(seen), 'good' in sys.modules)"
    assert run(source, FASTDISPATCH_NO_PLUGINS=value) == [expected]


def test_show_says_which_plugin_gave_each_kernel(installed):
    command = [sys.executable, "-m", "fastdispatch", "show", "host"]
    done = subprocess.run(
        command, env=os.environ | installed, capture_output=True, text=True, check=True
    )
    assert done.stdout.partition("\n\n")[2].splitlines() == [
        "op       key    plugin",
        "host::f  jax    a_broken (broken 1.0)",
        "host::f  numpy  b_good (good 1.0)",
    ]


def test_show_loads_a_group_and_names_the_plugin_of_a_cpp_kernel(installed, library_path, tmp_path):
    (tmp_path / "front.py").write_text(
        "import fastdispatch as fd\nfd.load_plugins('compiled')\nop = next(iter(fd.ops.values()))"
    )
    done = subprocess.run(
        [sys.executable, "-m", "fastdispatch", "show", "front", "--plugins", "odd"],
        env=os.environ | installed | {"LIBRARY": str(library_path("arrays"))},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "fast (compiled 1.0)" in done.stdout
    assert "odd.exits" in done.stderr


@pytest.mark.parametrize(("group", "error"), [(None, TypeError), (" ", ValueError)])
def test_a_bad_group_is_refused(group, error):
    with pytest.raises(error, match="group"):
        fd.load_plugins(group)


def test_a_string_kernel_is_imported_by_its_first_call_and_nothing_else(op, write_module):
    name = write_module("class K:\n    def f(x): return 'lazy'")
    op.register("numpy", f"{name}:K.f")
    assert f"{name}:K.f" in op.table()
    assert "numpy" in op.explain(X)
    assert name not in sys.modules
    assert [op(X), op(X)] == ["lazy", "lazy"]
    assert f"{name}.py:3" in op.explain(X)


def test_a_fallback_may_be_a_string(op, namespace, write_module):
    name = write_module("def f(op, args, kwargs): return op.name")
    with fd.fallback("numpy", f"{name}:f", namespace=namespace):
        assert name not in sys.modules
        assert [op(X), op(X)] == [op.name, op.name]


@pytest.mark.parametrize("path", ["", "a.b", "a:", ":f", "a:f:g", "a b:f", ".a:f", "a/b.py:f"])
def test_a_malformed_string_is_refused_at_once(op, path):
    with pytest.raises(ValueError, match=r"package\.module:function"):
        op.register("numpy", path)
    assert op.kernel("numpy") is None


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import absent", ImportError),
        ("1 / 0", ImportError),
        ("", ImportError),
        ("f = 3", fd.RegistrationError),
        ("def f(x, more): ...", fd.RegistrationError),
    ],
)
def test_a_failure_names_the_kernel_and_the_next_call_tries_again(op, write_module, source, error):
    name = write_module(source)
    op.register("numpy", f"{name}:f")
    with pytest.raises(error, match=f"'{name}:f', the 'numpy' kernel of {op.name}"):
        op(X)
    sys.modules.pop(write_module("def f(x): return 'mended'", name), None)
    assert op(X) == "mended"


def test_a_string_kernel_may_lack_parameters_at_their_defaults(define, write_module):
    op = define("f(Tensor x, int[2] size=1, *, float scale=2) -> Tensor")
    op.register("default", lambda x, size, scale: "default")
    op.register("numpy", write_module("def f(x): return 'lazy'") + ":f")
    calls = [op(X, 3), op(X), op(X, scale=2), op(X, scale=3)]
    assert calls == ["default", "lazy", "lazy", "default"]


def test_explain_knows_what_an_imported_string_kernel_lacks(define, import_source):
    op = define("f(Tensor x, float scale=2) -> Tensor")
    op.register("numpy", import_source("def f(x): return 'lazy'").__name__ + ":f")
    assert "lacks the parameter 'scale'" in op.explain(X, 3)
    assert "lacks" not in op.explain(X)


def test_explain_does_not_settle_which_function_a_string_names(op, import_source):
    module = import_source("def f(x): return 'early'")
    op.register("numpy", f"{module.__name__}:f")
    op.explain(X)
    module.f = lambda x: "final"
    assert op(X) == "final"


@pytest.mark.parametrize("resolve", [False, True])
def test_a_string_kernel_keeps_its_place_and_can_be_removed(op, write_module, resolve):
    op.register("numpy", lambda x: "old")
    registration = op.register("numpy", write_module("def f(x): return 'lazy'") + ":f")
    kernel = op.kernel("numpy")
    with op.register("numpy", lambda x: "new"):
        if resolve:
            assert kernel(X) == "lazy"
        assert op(X) == "new"
    assert op.kernel("numpy") is kernel
    registration.remove()
    assert op(X) == "old"


def test_first_calls_race_with_an_import_that_calls_the_op(run_python, write_module, tmp_path):
    name = write_module("""
        import time, __main__
        __main__.started.set()
        time.sleep(0.1)
        def f(x): return x + 1
        assert __main__.op(0) == 1
    """)
    source = f"""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        sys.path.insert(0, sys.argv[1])
        started, op = threading.Event(), fd.define("race::f(Tensor x) -> Tensor")
        op.register("default", "{name}:f")
        with ThreadPoolExecutor(5) as pool:
            importing = pool.submit(__import__, "{name}")
            started.wait()
            print(list(pool.map(op, range(4))), importing.exception())
    """
    assert run_python(source, tmp_path) == "[1, 2, 3, 4] None"


def test_a_string_that_names_its_own_op_is_a_recursion_error(run_python):
    source = """
        op = fd.define("loop::f(Tensor x) -> Tensor")
        op.register("default", "__main__:op")
        try:
            op(1)
        except RecursionError:
            print("caught")
    """
    assert run_python(source) == "caught"
