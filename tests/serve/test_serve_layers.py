"""The server's parts depend one way, even for type checking."""

import ast
import graphlib

from test_layers import PACKAGE, file_of, files_at, imported, parse

AMQP = PACKAGE / "amqp"
PARTS = ["_wire", "_broker", "_session", "_management", "_http", "_server"]
IMPORTS = {
    file: {
        used for used in map(file_of, imported(ast.walk(parse(file)))) if used.is_relative_to(AMQP)
    }
    for file in files_at("src/spillq/amqp") - {AMQP / "__init__.py"}
}


def height(file):
    part = file.relative_to(AMQP).parts[0]
    return PARTS.index("_wire" if part.startswith("_codec") else part)


def test_a_part_imports_only_earlier_ones():
    steps = {(height(file), height(used)) for file in IMPORTS for used in IMPORTS[file]}
    assert {upper for upper, _ in steps} == set(range(len(PARTS)))
    assert [(PARTS[upper], PARTS[lower]) for upper, lower in steps if lower > upper] == []


def test_no_import_is_circular():
    graphlib.TopologicalSorter(IMPORTS).prepare()
