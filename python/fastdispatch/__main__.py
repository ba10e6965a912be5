"""The command line: ``python -m fastdispatch``."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import __version__, _core


def _main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fastdispatch")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print the folder to pass as fastdispatch_DIR"
    )
    if not parser.parse_args(argv).cmake_dir:
        parser.error("nothing to do")
    # An editable install keeps the built files beside _core, not beside this file.
    print(Path(_core.__file__).parent / "lib" / "cmake" / "fastdispatch")


if __name__ == "__main__":
    _main()
