"""The command line: ``python -m fastdispatch``."""

import argparse
import importlib
from collections.abc import Sequence
from pathlib import Path

from . import __version__, _core
from ._tables import table_of_module


def _show(parser: argparse.ArgumentParser, name: str) -> None:
    if name.endswith(".py") or "/" in name or not all(name.split(".")):
        parser.error(f"show takes a module's name, such as package.module, not {name!r}")
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports failed
        parser.error(str(error))
    print(table_of_module(module))


def _main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fastdispatch")
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print the folder to pass as fastdispatch_DIR"
    )
    commands = parser.add_subparsers(dest="command")
    show = commands.add_parser("show", help="tabulate a module's ops against keys")
    show.add_argument("module", help="the module or package to import")

    options = parser.parse_args(argv)
    if options.command == "show":
        _show(show, options.module)
    elif options.cmake_dir:
        # An editable install keeps the built files beside _core, not beside this file.
        print(Path(_core.__file__).parent / "lib" / "cmake" / "fastdispatch")
    else:
        parser.error("nothing to do")


if __name__ == "__main__":
    _main()
