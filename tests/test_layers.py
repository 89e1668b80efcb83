"""Includes and imports go only down the table of layers in docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

import pytest
from promises import public_names

ROOT = Path(__file__).parent.parent
PACKAGE, CORE = ROOT / "src/spillq", ROOT / "csrc"
SOURCES = {".c", ".h", ".py", ".pyx", ".pxd", ".pxi"}
# It parses text such as "64MiB" and imports nothing of spillq's. The lab and the command share it.
NO_PART_OF_THE_STORE = "spillq._sizes"


def read_layers():
    """The paths of each, from the bottom up. A bare name lies beside the path before it."""
    table = (ROOT / "docs/architecture.md").read_text("utf-8").split("\n\n")[2]
    for row in reversed(table.splitlines()[2:]):
        first, *rest = re.findall(r"`(.+?)`", row.split("|")[1])
        yield [first, *(f"{Path(first).parent}/{name}" for name in rest)]


def files_at(pattern):
    found = [*ROOT.glob(pattern.rstrip("/"))]
    assert found, f"the table of layers names {pattern}, which is not there"
    files = [file for path in found for file in (path.rglob("*") if path.is_dir() else [path])]
    return {file for file in files if file.suffix in SOURCES and not file.is_symlink()}


def heights():
    """A file that is named outright is not in a layer whose pattern also fits it."""
    named = [(path, height) for height, paths in enumerate(read_layers()) for path in paths]
    named.sort(key=lambda pair: "*" not in pair[0])
    return {file: height for path, height in named for file in files_at(path)}


HEIGHTS = heights()
C_FILES = sorted(file for file in HEIGHTS if file.is_relative_to(CORE))
MODULES = sorted(file for file in HEIGHTS if file.is_relative_to(PACKAGE))


def short(file):
    return str(file.relative_to(ROOT))


def test_every_source_file_has_a_layer():
    assert HEIGHTS.keys() == files_at("csrc") | files_at("src/spillq")


# ---- C ----


def includes(file):
    for name in re.findall(r'(?m)^\s*#\s*include "(.+)"', file.read_text("utf-8")):
        yield (CORE / name if "/" in name else CORE / "include" / name).resolve(strict=True)


def test_includes_go_down():
    pairs = [(file, used) for file in C_FILES for used in includes(file)]
    assert len(pairs) > len(C_FILES)
    assert [(short(a), short(b)) for a, b in pairs if HEIGHTS[b] > HEIGHTS[a]] == []


def test_the_core_knows_nothing_of_python():
    assert [short(file) for file in C_FILES if "Python.h" in file.read_text("utf-8")] == []


def test_a_strategy_sees_only_the_interface():
    used = {header for file in files_at("csrc/strategies") for header in includes(file)}
    assert {header.parent.name for header in used} == {"include", "strategies"}


def test_the_binding_sees_only_the_interface():
    text = "\n".join(file.read_text("utf-8") for file in MODULES if file.suffix != ".py")
    headers = set(re.findall(r'(?:extern from|#\s*include) "(.+)"', text))
    ours = {name for name in headers if (CORE / name).exists() or name.startswith("spillq")}
    assert ours == {"spillq.h", "spillq_inspect.h", "spillq_routing.h"}


# ---- Python and Cython ----


def at_run_time(node):
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from at_run_time(child)


def parse(file):
    """Of Cython, only the imports."""
    text = file.read_text("utf-8")
    if file.suffix != ".py":
        found = re.findall(r"(?m)^ *((?:from [\w.]+ )?c?import (?:\([^)]*\)|.*))", text)
        text = "\n".join(found).replace("cimport ", "import ")
    return ast.parse(text)


def imported(nodes):
    """Each name from spillq, in full."""
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.split(".")[0] == "spillq"]


def file_of(name):
    path = PACKAGE.parent.joinpath(*name.split("."))
    choices = [path / "__init__.py", *(path.with_suffix(end) for end in (".py", ".pyx", ".pxd"))]
    return next(filter(HEIGHTS.__contains__, choices), None) or file_of(name.rpartition(".")[0])


def test_imports_go_down():
    pairs = [(file, file_of(name)) for file in MODULES for name in imported(ast.walk(parse(file)))]
    assert len(pairs) > len(MODULES)
    assert [(short(a), short(b)) for a, b in pairs if HEIGHTS[b] > HEIGHTS[a]] == []


def test_no_import_at_run_time_is_circular():
    graph = {file: {*map(file_of, imported(at_run_time(parse(file))))} for file in MODULES}
    graphlib.TopologicalSorter(graph).prepare()


def private_attributes(files):
    return {
        node.attr
        for file in files
        for node in ast.walk(parse(file))
        if isinstance(node, ast.Attribute)
        and re.match(r"_(?!.*_$)", node.attr)
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    }


@pytest.mark.parametrize("extra", ["amqp", "lab"])
def test_an_extra_uses_only_public_names(extra):
    files = files_at(f"src/spillq/{extra}")
    pinned = public_names.LISTING.read_text("utf-8")
    names = {name for file in files for name in imported(ast.walk(parse(file)))}
    own = (f"spillq.{extra}.", f"{NO_PART_OF_THE_STORE}.")
    foreign = {name for name in names if not name.startswith(own)}
    assert foreign
    assert foreign - set(re.findall(r"(?m)^spillq[\w.]*", pinned)) == set()

    text = "\n".join(file.read_text("utf-8") for file in files)
    defined = set(re.findall(r"(?:def |self\.)(_\w+)", text))
    assert private_attributes(files) - defined == set()
    assert imported(ast.walk(parse(file_of(NO_PART_OF_THE_STORE)))) == []
