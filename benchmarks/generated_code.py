"""Compile the bindings of every schema in the installed torch: in shards, whole, and with pybind11.

It takes several minutes and gigabytes, and needs Linux. Compilers run one at a time, and are timed
by the CPU time that the kernel charged them, so that other work on the machine counts for little.
"""

import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml
from harness.timing import require

import fastdispatch as fd

SHARDS = 4
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-DNDEBUG", "-fPIC"]
COMPILER += ["-fvisibility=hidden", "-fvisibility-inlines-hidden"]
DECLARATION = re.compile(r"^(.+) (kernel_\w+)\((.*)\);$", re.MULTILINE)


@dataclass(frozen=True)
class Compiled:
    path: Path
    seconds: float
    megabytes: float


def output_of(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True).strip()


class Workshop:
    """Holds one YAML file, in which each of torch's schemas has a kernel of its own."""

    def __init__(self, folder: Path) -> None:
        torchgen = importlib.util.find_spec("torchgen")
        require(torchgen, "torch is installed")
        listing = Path(torchgen.origin).parent / "packaged/ATen/native/native_functions.yaml"
        self.schemas = [entry["func"] for entry in yaml.safe_load(listing.read_bytes())]
        self.folder = folder
        self.installed = Path(output_of("-m", "fastdispatch", "--cmake-dir")).parents[2]
        entries = [
            {"func": schema, "dispatch": {"default": f"kernel_{number}"}}
            for number, schema in enumerate(self.schemas)
        ]
        (folder / "ops.yaml").write_text(yaml.safe_dump(entries))

    def generate(self, shards: int) -> Path:
        out = self.folder / f"in_{shards}"
        options = ["--namespace=aten", f"--out={out}", f"--shards={shards}"]
        output_of("-m", "fastdispatch", "gen", self.folder / "ops.yaml", *options)
        return out

    def compile(self, source: Path, *flags: str) -> Compiled:
        target = source.with_suffix(".o")
        command = [*COMPILER, f"-I{self.installed}/include", *flags, "-c", source, "-o", target]
        _, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, "nice", ["nice", *command]), 0)
        require(status == 0, f"{source.name} compiles")
        done = Compiled(target, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
        print(f"    {source.name}: {done.seconds:.1f} s, {done.megabytes:.0f} MB", file=sys.stderr)
        return done

    def shards(self, count: int) -> list[Compiled]:
        out = self.generate(count)
        return [self.compile(out / f"aten_shard_{index}.cpp") for index in range(count)]

    def link(self, name: str, parts: list[Compiled]) -> Path:
        library, lib = self.folder / name, self.installed / "lib"
        flags = ["-shared", "-s", f"-L{lib}", "-lfastdispatch", f"-Wl,-rpath,{lib}"]
        subprocess.run(
            [*COMPILER, *(part.path for part in parts), *flags, "-o", library], check=True
        )
        return library

    def write(self, name: str, *lines: str) -> Path:
        (self.folder / name).write_text("\n".join([*lines, ""]))
        return self.folder / name

    def kernels(self, header: Path) -> Compiled:
        """Both sides link these, and neither is charged for compiling them."""
        bodies = [
            f"{each[0][:-1]} {{ throw 0; }}" for each in DECLARATION.finditer(header.read_text())
        ]
        lines = [f'#include "{header}"', "namespace aten::kernels {", *bodies, "}"]
        return self.compile(self.write("kernels.cpp", *lines))

    def pybind11(self, header: Path) -> Compiled:
        """The same functions with their parameters' names, but with no defaults and no dispatch."""
        import pybind11

        lines = [f"#include <pybind11/{name}.h>" for name in ("pybind11", "complex", "stl")]
        lines += [f'#include "{header}"', "namespace py = pybind11;", "PYBIND11_MODULE(plain, m) {"]
        lines += [f'py::class_<fastdispatch::{name}>(m, "{name}");' for name in ("Tensor", "Value")]
        for number, schema in enumerate(map(fd.parse_schema, self.schemas)):
            names = "".join(f', py::arg("{argument.name}")' for argument in schema.arguments)
            name = f"{schema.name}.{schema.overload}"
            lines.append(f'm.def("{name}", &aten::kernels::kernel_{number}{names});')
        includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
        return self.compile(self.write("plain.cpp", *lines, "}"), *includes)


def report(title: str, parts: list[Compiled], library: Path) -> None:
    seconds = [part.seconds for part in parts]
    memory, size = max(part.megabytes for part in parts), library.stat().st_size / 1e6
    print(
        f"| {title} | {max(seconds):.0f} s | {sum(seconds):.0f} s "
        f"| {memory:,.0f} MB | {size:.1f} MB |",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shop = Workshop(Path(folder))
        header = shop.generate(1) / "aten_kernels.h"
        kernels = shop.kernels(header)
        print(f"| {len(shop.schemas):,} ops | Slowest file | All files | Peak memory | Library |")
        print("| --- | --- | --- | --- | --- |")
        slowest = {}
        for count, title in [(SHARDS, f"{SHARDS} shards"), (1, "One file")]:
            parts = shop.shards(count)
            joining = shop.compile(parts[0].path.with_name("aten_library.cpp"))
            library = shop.link(f"in_{count}.so", [*parts, joining, kernels])
            load = (
                "import fastdispatch as fd, sys; fd.load_library(sys.argv[1]); print(len(fd.ops))"
            )
            require(int(output_of("-c", load, library)) == len(shop.schemas), "every op is defined")
            report(title, [*parts, joining], library)
            slowest[count] = max(part.seconds for part in parts)
        plain = shop.pybind11(header)
        report("Plain pybind11, one file", [plain], shop.link("plain.so", [plain, kernels]))
        print(f"\nThe slowest shard takes {slowest[SHARDS] / slowest[1]:.2f} of one file's time.")


if __name__ == "__main__":
    main()
