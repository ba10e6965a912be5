"""A program as a picture: in Graphviz's DOT language, and in a notebook."""

from itertools import islice

from ..program import Program, nodes_in, results_of, values_in
from ..steps import Value
from .printing import Printer, printable, types_of, with_clause

_MAX_LABEL_LINE = 100  # dot refuses very long strings, and nobody could read them
_MAX_DRAWN_NODES = 200
_MAX_LAYOUT_SECONDS = 5
_MAX_SHOWN_LINES = 1000

# In a label, dot expands both backslash escapes and HTML entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_END_STYLE = 'style=filled, fillcolor="#eeeeee", '


def to_dot(program: Program) -> str:
    """Return a box for each input, each node and the output, with arrows for the data."""
    printer = Printer(program)
    lines = [
        "digraph {",
        '  node [shape=box, style="rounded,filled", fillcolor="#dbe9f6", color="#666666",',
        '        fontname="Helvetica", fontsize=11, margin="0.2,0.06"];',
        '  edge [color="#666666", arrowsize=0.7];',
    ]
    makers: dict[Value, str] = {}

    def add_box(box: str, label: list[str], operands: object = (), style: str = "") -> None:
        lines.append(f"  {box} [{style}label={_quoted(label)}];")
        sources = dict.fromkeys(makers[value] for value in values_in(operands) if value in makers)
        lines.extend(f"  {source} -> {box};" for source in sources)

    # Boxes are numbered, so that a user's text is only ever in a label.
    for index, value in enumerate(each for tree in program.inputs for each in values_in(tree)):
        makers[value] = f"input{index}"
        add_box(makers[value], [printer.names[value], types_of(value)], style=_END_STYLE)
    for index, node in enumerate(nodes_in(program.steps)):
        box, guards = f"call{index}", with_clause(node._guards) if node._guards else ""
        operands = (*node.args, *node.kwargs.values())
        add_box(box, [guards, printer.assignment(node), types_of(node)], operands)
        makers.update(dict.fromkeys(results_of(node), box))
    add_box("output", [f"return {printer.expression(program.output)}"], program.output, _END_STYLE)
    return "\n".join([*lines, "}\n"])


def notebook_view(program: Program) -> dict[str, str]:
    """Return the start of its text, and a picture if one can be had quickly, by MIME type."""
    lines = list(islice(Printer(program).lines(), _MAX_SHOWN_LINES + 1))
    if len(lines) > _MAX_SHOWN_LINES:
        lines[-1] = "    ...  # print the graph to see the rest"
    view = {"text/plain": "\n".join(lines)}
    if len(nodes_in(program.steps)) <= _MAX_DRAWN_NODES and (svg := _draw(to_dot(program))):
        view["image/svg+xml"] = svg
    return view


def _quoted(label: list[str]) -> str:
    lines = [printable(line) for line in label if line]
    cut = [
        line if len(line) <= _MAX_LABEL_LINE else line[:_MAX_LABEL_LINE] + "..." for line in lines
    ]
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in cut) + '"'


def _draw(source: str) -> str | None:
    import subprocess  # slow to import, and only notebooks need it

    try:
        done = subprocess.run(
            ["dot", "-Tsvg"],
            input=source.encode(),
            capture_output=True,
            timeout=_MAX_LAYOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")
