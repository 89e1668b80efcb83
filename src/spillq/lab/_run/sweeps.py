"""The values that a --sweep goes through, and the parameters of a strategy."""

import math
from collections.abc import Sequence

from spillq import parse_size
from spillq.lab._errors import ChoiceError
from spillq.lab._run.model import Value

BUDGET = "budget"
MAX_VALUES = 100


def value_of(text: str) -> Value:
    """A truth value, a number or a size if it reads as one, and otherwise the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for read in (int, float, parse_size):
        try:
            number = read(text)
        except ValueError:
            continue
        return number if abs(number) < math.inf else text
    return text


def parse(options: Sequence[str]) -> dict[str, list[str]]:
    """Each is NAME=A,B,C, where LOW..HIGH stands for LOW and its doublings up to HIGH."""
    sweeps: dict[str, list[str]] = {}
    for option in options:
        name, _, listed = map(str.strip, option.partition("="))
        items = [item.strip() for item in listed.split(",")]
        if not name.isidentifier() or not all(items) or any(":" in x or "=" in x for x in items):
            raise ChoiceError(
                f"--sweep {option!r} must be a name and its values, as in share=0.25,0.5 or "
                "budget=1MiB..64MiB."
            )
        values = sweeps.setdefault(name, [])
        for item in items:
            values += _doublings(item) if ".." in item else [item]
        values[:] = {value_of(value): value for value in values}.values()
        if len(values) > MAX_VALUES:
            raise ChoiceError(f"--sweep {name} has more than {MAX_VALUES} values.")
    return sweeps


def _doublings(text: str) -> list[str]:
    low, high = (value_of(end.strip()) for end in text.split("..", 1))
    if isinstance(low, str) or isinstance(high, str) or not 0 < low <= high:
        raise ChoiceError(f"--sweep: {text!r} must rise from one positive number to another.")
    return [str(value) for n in range(MAX_VALUES + 1) if (value := low * 2**n) <= high]
