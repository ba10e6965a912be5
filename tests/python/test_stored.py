"""What users stored with a release opens in every later one.

Each folder of stored/ was written by the release that it is named for. Never edit one: when a
format changes, add a folder.
"""

from pathlib import Path

import pytest

STORED = Path(__file__).with_name("stored")
pytestmark = pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda path: path.name)


def test_pickles_open_in_a_new_process(run_python, folder):
    source = """
        import pathlib, pickle
        sys.path.insert(0, sys.argv[1])
        got = pickle.loads(pathlib.Path(sys.argv[1], "objects.pickle").read_bytes())
        assert got["defined"] is fd.ops["stored::defined.out"]
        assert got["layer"] is fd.layer("stored.on", priority=7, reentrant=True)
        assert got["backend"] is fd.backend("stored.array", priority=-3)
        assert got["keys"] == fd.KeySet("stored.on", "stored.array")
        assert got["tag"] == fd.Tag("stored_tag")
        assert got["schema"] == got["defined"].schema
        with got["state"]:
            assert fd.local_keys() == (got["keys"], fd.KeySet("stored.off"))
            print(got["defined"](None), got["decorated"](None))
    """
    assert run_python(source, folder) == "12 13"


def test_an_ops_file_generates_every_op(run_python, folder, tmp_path):
    yaml = pytest.importorskip("yaml")
    source = "import runpy; runpy.run_module('fastdispatch', run_name='__main__')"
    run_python(source, "gen", folder / "ops.yaml", "--namespace=old", f"--out={tmp_path}")
    generated = "".join(path.read_text("utf-8") for path in tmp_path.glob("*.cpp"))
    entries = yaml.safe_load((folder / "ops.yaml").read_text("utf-8"))
    assert generated.count("lib.define(") == len(entries)
    for entry in entries:
        assert f'"{entry["func"].partition("(")[0]}(' in generated
