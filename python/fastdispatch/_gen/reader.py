"""Reads and checks the entries of a YAML file."""

import re
from pathlib import Path

from .._base.tags import check_spelling
from .._core import Schema, SchemaError, parse_schema
from . import names
from .document import Node, annotation_hint, load
from .model import Entry, Kernel

# These steer only PyTorch's own code generator.
_PYTORCH_FIELDS = """
    autogen category_override cpp_no_default_args device_check device_guard manual_cpp_binding
    manual_kernel_registration precomputed python_module structured structured_delegate
    structured_inherits ufunc_inner_loop use_const_ref_for_mutable_tensors variants
""".split()  # noqa: SIM905


def _schema(node: Node, namespace: str) -> Schema:
    try:
        schema = parse_schema(node.text("func"))
    except SchemaError as error:
        raise node.place.error(f"{error}{annotation_hint(node.text('func'))}") from None
    if schema.name.rpartition("::")[0] not in ("", namespace):
        raise node.place.error(f"{schema.name} is not in the namespace {namespace!r}")
    if "..." in re.sub(r'"(\\.|[^"\\])*"', "", str(schema)):
        raise node.place.error(f"{schema.name} has '...', but an op must list all that it takes")
    return schema


def _names(node: Node, what: str) -> list[str]:
    """Reads ``a``, ``a, b`` and ``[a, b]``."""
    found = []
    for item in [node] if node.is_text else node.items(f"{what}s"):
        for name in map(str.strip, item.text(f"a {what}").removesuffix(",").split(",")):
            if not re.fullmatch(r"\S+", name) or not name.isprintable():
                raise item.place.error(f"{name!r} is not a {what}. Put commas between names.")
            found.append(name)
    return found


def _tags(node: Node) -> tuple[str, ...]:
    tags = _names(node, "tag")
    try:
        for tag in tags:
            check_spelling(tag)
    except ValueError as error:
        raise node.place.error(str(error)) from None
    return tuple(sorted(set(tags)))


def _kernel(key: str, node: Node) -> Kernel:
    known = ("kernel", "declines", "release_gil")
    fields = {"kernel": node} if node.is_text else node.fields("a kernel", known)
    if "kernel" not in fields:
        raise node.place.error("a kernel needs the field 'kernel', with its function's name")
    function = fields["kernel"].text("a kernel's name")
    if not names.is_cpp_function(function):
        raise fields["kernel"].place.error(
            f"a kernel's name must be one name that C++ does not reserve, not {function!r}"
        )
    declines, release_gil = (name in fields and fields[name].flag(name) for name in known[1:])
    return Kernel(key, function, declines, release_gil, node.place)


def _kernels(node: Node) -> tuple[Kernel, ...]:
    kernels: dict[str, Kernel] = {}
    for pairs in node.merged("dispatch"):
        own: dict[str, Kernel] = {}
        for keys, kernel in pairs:
            for key in _names(keys, "key"):
                if key in own:
                    line = own[key].place.line
                    raise keys.place.error(f"the key {key!r} already has a kernel, on line {line}")
                own[key] = _kernel(key, kernel)
        kernels = own | kernels
    return tuple(kernels[key] for key in sorted(kernels))


def _entry(node: Node, namespace: str) -> Entry:
    fields = node.fields("an entry", ("func", "dispatch", "tags"), _PYTORCH_FIELDS)
    if "func" not in fields:
        raise node.place.error("an entry needs the field 'func', with the op's schema")
    schema = _schema(fields["func"], namespace)
    tags = _tags(fields["tags"]) if "tags" in fields else ()
    kernels = _kernels(fields["dispatch"]) if "dispatch" in fields else ()
    return Entry(schema, tags, kernels, fields["func"].place)


def read_ops(path: Path, namespace: str) -> list[Entry]:
    """The file's ops, by name, so that moving an entry changes no output."""
    root = load(path)
    ops: dict[str, Entry] = {}
    for node in root.items("the file (a '- func: ...' for each op)") if root else []:
        op = _entry(node, namespace)
        if op.name in ops:
            raise op.place.error(f"{op.name} is already defined, on line {ops[op.name].place.line}")
        ops[op.name] = op
    return [ops[name] for name in sorted(ops)]
