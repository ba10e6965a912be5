"""The generator's command line: what it reads, what it refuses and which files it touches."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastdispatch.__main__ import _main

pytest.importorskip("yaml")

SAMPLE = Path(__file__).with_name("gen_sample") / "ops.yaml"
CLEAN = """\
- func: add(Tensor a, Tensor b) -> Tensor
  tags: [pointwise, mine]
  dispatch:
    numpy: add_cpu
    torch: add_cpu
- func: neg(Tensor a) -> Tensor
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def gen(tmp_path, out):
    """Generates from text or bytes, and returns the output folder's files."""

    def run(text, *options):
        source = tmp_path / "ops.yaml"
        source.write_bytes(text if isinstance(text, bytes) else text.encode())
        _main(["gen", str(source), "--namespace=demo", f"--out={out}", "--shards=4", *options])
        return contents(out)

    return run


@pytest.fixture
def refusal(gen, capsys):
    def run(text, *options):
        with pytest.raises(SystemExit) as stop:
            gen(text, *options)
        assert stop.value.code == 1
        return capsys.readouterr().err

    return run


SAVED_FORMS = {
    "bom and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "comments": "# ops\n---\n" + CLEAN.replace("\n", "  # note\n\n") + "...\n",
    "no-break spaces": CLEAN.replace("  ", "\xa0\xa0").replace(": ", ":\xa0"),
    "fields of pytorch": CLEAN + "  variants: function, method\n  structured: True\n",
    "empty fields": CLEAN + "  dispatch:\n  tags:\n",
    "merges": """
        - &plain {func: "neg(Tensor a) -> Tensor", variants: &tagged {tags: [pointwise, mine]}}
        - <<: [*tagged, *plain, {tags: other}]
          func: add(Tensor a, Tensor b) -> Tensor
          dispatch: &itself
            <<: [*itself, {"numpy, torch": overridden}]
            numpy: &kernel {kernel: add_cpu}
            torch: {<<: *kernel}
    """,
    "another order and spelling": """
        - {func: "demo::neg( Tensor a )->Tensor"}
        - dispatch:
            torch, numpy: {release_gil: False, kernel: add_cpu}
          tags: mine, pointwise
          func: add(Tensor a,
                    Tensor b) -> Tensor
    """,
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_same_output(gen, form):
    assert gen(SAVED_FORMS[form]) == gen(CLEAN)


F = "- func: f() -> ()\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (F + "- func: g(double x) -> ()", 2, "unknown type 'double'"),
        (F + "- func: g(x: Tensor) -> Tensor", 2, "'Tensor x'"),
        (F + "- func: g(Tensor x, n: int = 1)", 2, "'int n'"),
        (F + "- func: 'g(x: Tensor) -> Tensor'", 2, "'Tensor x'"),
        (F + "  dispach: {numpy: k}", 2, "Did you mean 'dispatch'?"),
        (F + "  func: g() -> ()", 2, "'func' twice"),
        (F + "- tags: a", 2, "needs the field 'func'"),
        (F + "  tags: Pointwise", 2, "spelled 'pointwise'"),
        (F + "  tags: nondeterministic_seed", 2, "spelled 'nondeterministic_seeded'"),
        (F + "  <<: text", 2, "what '<<' merges must be a mapping"),
        (F + "  <<: {tag: a}", 2, "unknown field 'tag'"),
        (F + "  <<: *missing", 2, "undefined alias"),
        (F + F, 2, "already defined, on line 1"),
        (F + "\ttags: a", 2, "invalid YAML"),
        (F + "---\n" + F, 2, "single document"),
        (F + '- func: g(str s="a: b") -> ()', 2, "in quotes"),
        (F + "  dispatch:\n    numpy: a\n    torch, numpy: b", 4, "a kernel, on line 3"),
        (F + "  dispatch:\n    numpy torch: a", 3, "commas between"),
        (F + "  dispatch:\n    numpy:", 3, "it is empty"),
        (F + "  dispatch: [numpy]", 2, "must be a mapping"),
        (F + "  dispatch: {numpy: new}", 2, "does not reserve"),
        (F + "  dispatch: {numpy: 'k(); int x'}", 2, "one name"),
        (F + "  dispatch: {numpy: {declines: true}}", 2, "needs the field 'kernel'"),
        (F + "  dispatch: {numpy: {kernel: k, declines: maybe}}", 2, "true or false"),
        (F + "  dispatch: {numpy: {kernel: k, nogil: true}}", 2, "unknown field 'nogil'"),
        (F + "  dispatch:\n    a: k\n    b: {kernel: k, declines: yes}", 4, "void on line 3"),
        (F + "- func: other::g() -> ()", 2, "not in the namespace 'demo'"),
        (F + "- func: g(...) -> ()", 2, "'...'"),
        ("- func: a.b() -> ()\n- func: a_b() -> ()", 2, "both be the function a_b"),
        ("func: f() -> ()", 1, "must be a list"),
        (F.encode() + b"# caf\xe9", 2, "not UTF-8"),
        (F + "\0", 2, "U+0000"),
        ("[" * 5000, 1, "nested too deeply"),
    ],
    ids=lambda value: str(value)[-30:].replace("\0", ""),
)
def test_a_mistake_gives_its_place_and_cause_and_keeps_the_old_output(
    gen, refusal, out, text, line, cause
):
    before = gen(CLEAN)
    message = refusal(text)
    assert f"ops.yaml:{line}: " in message
    assert cause in message
    assert contents(out) == before


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--shards=0", "1 to 256"), ("--namespace=a/b", "'a/b'"), ("--namespace=class", "'class'")],
)
def test_a_bad_option_writes_nothing(refusal, out, option, cause):
    assert cause in refusal(CLEAN, option)
    assert not out.exists()


def test_a_missing_file_is_named(out, capsys):
    with pytest.raises(SystemExit):
        _main(["gen", "absent.yaml", "--namespace=demo", f"--out={out}"])
    assert capsys.readouterr().err.startswith("absent.yaml: No such file")


def test_without_pyyaml_the_error_names_the_extra(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert "pip install PyYAML" in refusal(CLEAN)


def test_the_shard_is_fixed_by_the_base_name(gen):
    files = gen(CLEAN + "- func: add.out(Tensor a) -> ()\n", "--shards=256")
    homes = [
        [name for name, text in files.items() if f'define("{op}('.encode() in text]
        for op in ("add", "add.out", "neg")
    ]
    assert homes == [["demo_shard_231.cpp"], ["demo_shard_231.cpp"], ["demo_shard_33.cpp"]]


def test_only_files_that_change_are_written(gen, out):
    gen(CLEAN)
    for path in out.iterdir():
        os.utime(path, (1, 1))
    gen("# a new first line\n" + CLEAN + "  tags: view_copy\n")
    assert [path.name for path in out.iterdir() if path.stat().st_mtime > 1] == ["demo_shard_1.cpp"]


def test_release_gil_is_asked_for_only_where_it_is_given(gen):
    files = gen(F + "  dispatch: {numpy: {kernel: k, release_gil: true}, torch: k}", "--shards=1")
    assert b'"numpy", {.release_gil = true});' in files["demo_shard_0.cpp"]
    assert b'"torch");' in files["demo_shard_0.cpp"]


def test_only_stale_generated_files_are_removed(gen, out):
    mine = {"demo_shard_9.cpp": b"// mine", "backup.cpp": gen(CLEAN)["demo_shard_3.cpp"]}
    for name, text in mine.items():
        (out / name).write_bytes(text)
    files = gen(CLEAN, "--namespace=new_name", "--shards=1")
    generated = ["kernels.h", "ops.h", "ops.py", "library.cpp", "shard_0.cpp"]
    assert set(files) == {*mine, *(f"new_name_{name}" for name in generated)}


def test_a_file_of_the_users_is_never_overwritten(refusal, out):
    out.mkdir()
    (out / "demo_ops.py").write_bytes(b"mine = 1")
    assert "demo_ops.py is in the way" in refusal(CLEAN)
    assert contents(out) == {"demo_ops.py": b"mine = 1"}


def test_a_file_with_no_ops_gives_an_empty_module(gen):
    module = {}
    exec(gen("# none yet\n")["demo_ops.py"], module)
    assert module["__all__"] == []


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="needs mypy")
def test_the_python_module_passes_mypy_and_types_its_callers(gen, out):
    gen(SAMPLE.read_bytes(), "--library=libdemo.so")
    (out / "use.py").write_text(
        "import demo_ops as ops\n"
        "right: float = ops.scale_number(1.0, factor=3)\n"
        "ops.delete(1, 2, 3, errno=4, **{'lambda': 5})\n"
        "ops.scale.register('numpy')\n"
        "wrong: int = ops.route(0)\n"
        "ops.scale(0, 'wrong')\n"
    )
    env = os.environ | {"MYPYPATH": str(Path(__file__).resolve().parents[3] / "python")}
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "use.py"]
    done = subprocess.run(command, cwd=out, env=env, capture_output=True, text=True, check=False)
    places = [line.partition(": ")[0] for line in done.stdout.splitlines()]
    assert places == ["use.py:5", "use.py:6"], done.stdout + done.stderr
