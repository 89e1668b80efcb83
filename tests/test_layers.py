"""Dependencies go only down the table of layers in docs/architecture.md, and never in a circle."""

import ast
import collections
import functools
import graphlib
import re
from pathlib import Path

import pytest
from promises import public_names

ROOT = Path(__file__).parent.parent
PACKAGE, CORE = ROOT / "src/spillq", ROOT / "csrc"
SOURCES = {".c", ".h", ".py", ".pyx", ".pxd", ".pxi"}


def read_layers():
    """The paths of each, from the bottom up. A bare name lies beside the path before it."""
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    table = re.search(r"(?m)^\| Layer .*\n(\|.*\n)+", page)[0]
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


def code_of(file):
    return re.sub(r'(?s)/\*.*?\*/|"(?:\\.|[^"\\\n])*"', "", file.read_text("utf-8"))


@functools.cache
def uses_in_c():
    """What each file includes, and where the functions are that it calls through any header."""
    defined = {
        name: file
        for file in C_FILES
        if file.suffix == ".c"
        for name in re.findall(r"(?m)^(?!.*static)\w[^(\n]*?\b(sq_\w+)\([^;{]*\{", code_of(file))
    }
    assert {"sq_enqueue", "sq_apply_record", "sq_log_append"} <= defined.keys()
    uses = {file: set(includes(file)) for file in C_FILES}
    for file in C_FILES:
        declared = re.findall(r"(?m)^\w[^(\n]*?\b(sq_\w+)\([^;{]*;", code_of(file))
        called = set(re.findall(r"\w+", code_of(file))) - set(declared)
        uses[file] |= {defined[name] for name in called & defined.keys()}
    return uses


def test_includes_and_calls_go_down():
    pairs = [(file, used) for file, all_used in uses_in_c().items() for used in all_used]
    assert len(pairs) > len(C_FILES)
    assert [(short(a), short(b)) for a, b in pairs if HEIGHTS[b] > HEIGHTS[a]] == []


def test_no_two_c_files_depend_on_each_other():
    """A source and its header count as one."""
    graph = collections.defaultdict(set)
    for file, all_used in uses_in_c().items():
        unit = short(file.with_suffix(""))
        graph[unit] |= {short(used.with_suffix("")) for used in all_used} - {unit}
    graphlib.TopologicalSorter(graph).prepare()


def test_the_core_knows_nothing_of_python():
    assert [short(file) for file in C_FILES if "Python.h" in file.read_text("utf-8")] == []


def test_a_strategy_sees_only_the_interface():
    strategies = files_at("csrc/paging/v[12]*") | files_at("csrc/paging/trickle.c")
    used = {header for file in strategies for header in includes(file)} - strategies
    assert {header.parent.name for header in used} == {"include"}


def test_the_binding_sees_only_the_interface():
    text = "\n".join(file.read_text("utf-8") for file in MODULES if file.suffix != ".py")
    headers = set(re.findall(r'(?:extern from|#\s*include) "(.+)"', text))
    ours = {name for name in headers if (CORE / name).exists() or name.startswith("spillq")}
    assert ours == {"spillq_batch.h", "spillq_inspect.h", "spillq_replica.h", "spillq_shared.h"}


# ---- Python and Cython ----


def only_replacement_fields(text):
    return " ".join(re.findall(r"\{.*?\}", text[0]))


def test_each_part_of_the_binding_uses_only_earlier_parts():
    parts = re.findall(r'(?m)^include "(.+)"', (PACKAGE / "_core.pyx").read_text("utf-8"))
    assert {PACKAGE / part for part in parts} == files_at("src/spillq/_core_parts")
    later = {}
    for part in reversed(parts):
        text = (PACKAGE / part).read_text("utf-8")
        code = re.sub(r'(?s)""".*?"""|#[^\n]*|"[^"\n]*"', only_replacement_fields, text)
        own = re.findall(r"(?m)^(?:c?p?def|class) (?!extern|enum:)[^(:=\n]*?(\w+) *[(:=]", code)
        used = set(re.findall(r"(?<![.\w])(?<!def )(?:[A-Z]\w*|\w+(?=\())", code)) - set(own)
        assert {name: later[name] for name in used if name in later} == {}, part
        later |= dict.fromkeys(own, part)
    assert {"Engine", "Queue", "begin"} <= later.keys()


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


def test_no_import_is_circular_even_for_type_checking():
    graph = {file: {*map(file_of, imported(ast.walk(parse(file))))} for file in MODULES}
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


@pytest.mark.parametrize("extra", ["amqp", "contrib", "lab"])
def test_an_extra_uses_only_public_names(extra):
    files = files_at(f"src/spillq/{extra}")
    pinned = public_names.LISTING.read_text("utf-8")
    names = {name for file in files for name in imported(ast.walk(parse(file)))}
    foreign = {name for name in names if not name.startswith(f"spillq.{extra}.")}
    assert foreign
    assert foreign - set(re.findall(r"(?m)^spillq[\w.]*", pinned)) == set()

    text = "\n".join(file.read_text("utf-8") for file in files)
    defined = set(re.findall(r"(?:def |self\.)(_\w+)", text))
    assert private_attributes(files) - defined == set()
