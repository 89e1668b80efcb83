"""Lists what a program may rely on. To accept an addition, run this: it rewrites the listing."""

import ast
import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import tempfile
import textwrap
from pathlib import Path

import click

import spillq
from spillq import _cli, _core

LISTING = Path(__file__).with_name("public_names.txt")

# The others come from calls, and their constructors take private things.
MADE_BY_PROGRAMS = {
    *("spillq.Backoff", "spillq.ManualClock", "spillq.Outcome", "spillq.V1"),
    *("spillq.aio.Store", "spillq.metrics.Collector"),
    *("spillq.cluster.Cluster", "spillq.cluster.Tls"),
    *("spillq.contrib.huey.SpillqHuey", "spillq.contrib.queue.Queue"),
}
PROTOCOLS = {
    f"__{name}__"
    for name in ("aenter", "aexit", "aiter", "anext", "await", "enter", "exit", "iter", "len")
}


def public_modules(package=spillq):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def unnamed_classes():
    """Those whose objects a program is given, though it cannot import them."""
    with tempfile.TemporaryDirectory() as path, spillq.open(path, segment_size=4096) as store:
        store.declare_exchange("x", "fanout")
        dead = store.declare_queue("dead")
        store.bind("x", "dead")
        queue = store.declare_queue("q", paging="v1", dead_letter_exchange="x", max_length=0)
        queue.enqueue(b"")
        given = {
            "Delivery.deaths[i]": dead.fetch().deaths[0],
            "Queue.options": queue.options,
            "Queue.stats()": queue.stats(),
            "Queue.stats().stages": queue.stats().stages,
            "Queue.stats().waits": queue.stats().waits,
            "Store.bindings()[i]": store.bindings()[0],
            "Store.exchanges[name]": store.exchanges["x"],
            "Store.stats()": store.stats(),
            "aio.open()": importlib.import_module("spillq.aio").open(path),
        }
    return {f"spillq.{name}": type(value) for name, value in given.items()}


def signature(function, *, is_method=False):
    """Without annotations, which each version of Python spells in its own way."""
    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def assigned_in_init(kind):
    if dataclasses.is_dataclass(kind) or not inspect.isfunction(vars(kind).get("__init__")):
        return set()
    return {
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind.__init__))))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
    }


def member_names(kind):
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("spillq"):
            names |= vars(base).keys() | assigned_in_init(base)
        elif kind.__module__.startswith("spillq.contrib"):
            names -= vars(base).keys()  # what an adapter overrides is its host's promise
    return sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS)


def describe_member(kind, name):
    value = getattr(kind, name, None)
    if isinstance(value, enum.Enum):
        return f" = {value.value}"
    if name in PROTOCOLS or not callable(value):
        return f" = {value!r}" if isinstance(value, int | float | str) else ""
    awaited = inspect.iscoroutinefunction(value) or (
        getattr(value, "__objclass__", None) is _core.FastPathQueue
    )
    return signature(value, is_method=True) + (", awaited" if awaited else "")


def member_lines(name, kind):
    return [f"{name}.{member}{describe_member(kind, member)}" for member in member_names(kind)]


def class_lines(name, kind):
    line = name + (signature(kind) if name in MADE_BY_PROGRAMS else "")
    yield f"{line}, a kind of {kind.__base__.__name__}" if issubclass(kind, Exception) else line
    yield from member_lines(name, kind)


def python_lines():
    for module in public_modules():
        yield module.__name__
        for short_name in sorted(module.__all__):
            name, value = f"{module.__name__}.{short_name}", getattr(module, short_name)
            if inspect.isclass(value):
                yield from class_lines(name, value)
            elif not inspect.ismodule(value):
                yield name + signature(value)
    for name, kind in unnamed_classes().items():
        yield from member_lines(name, kind)


def describe_parameter(parameter):
    if isinstance(parameter, click.Argument):
        words = [parameter.name.upper()]
        words += ["..."] if parameter.nargs == -1 else []
        return " ".join(words if parameter.required else [*words, "(optional)"])
    words = [", ".join(parameter.opts + parameter.secondary_opts)]
    if not parameter.is_flag:
        words.append("|".join(getattr(parameter.type, "choices", ["VALUE"])))
        words += ["..."] if parameter.multiple else []
        if isinstance(parameter.default, int | float | str):
            words.append(f"= {parameter.default}")
    return " ".join([*words, "(required)"] if parameter.required else words)


def command_lines(command=_cli.main, name="$ spillq"):
    yield name
    for parameter in command.params:
        yield f"{name} {describe_parameter(parameter)}"
    for word, each in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(each, f"{name} {word}")


def header_lines():
    """A strategy that is already compiled depends on the order of these as well."""
    for header in sorted(Path(spillq.get_include()).iterdir()):
        code = re.sub(r"/\*.*?\*/", "", header.read_text("utf-8"), flags=re.DOTALL)
        for line in filter(str.strip, code.splitlines()):
            yield f"{header.name}: {' '.join(line.split())}"


def listing():
    return [*python_lines(), *command_lines(), *header_lines()]


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in listing()), "utf-8")
