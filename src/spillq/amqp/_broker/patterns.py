"""The regular expressions of permissions and policies. RE2 matches them in linear time."""

import functools
import re
from collections.abc import Callable

import re2

MAX_LENGTH = 4096
MAX_MEMORY = 1 << 20  # of one that is compiled
MAX_PROGRAM = 8192  # instructions, each of which a match may run for every byte of a name

Matcher = Callable[[str], bool]

# RE2 has no lookahead. These are the two ways in which RabbitMQ's users write "all but".
_NOWHERE = re.compile(r"\^\((?:\?:)?\(\?!(.*)\)\.\)\*\$")
_NOT_AT_START = "^(?!"
# A class that is never closed is one token too, or each of its brackets would be read to the end.
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]?|.", re.DOTALL)


def _searcher(pattern: str) -> Matcher:
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = MAX_MEMORY, False, True
    compiled = re2.compile(pattern.encode(), options)
    if compiled.programsize > MAX_PROGRAM:
        raise ValueError(f"the pattern {pattern!r} is too costly to match: repeat less in it")
    return lambda name: compiled.search(name.encode()) is not None


def _first_outside_groups(text: str, wanted: str) -> int | None:
    depth = 0
    for token in _TOKEN.finditer(text):
        if token[0] == wanted and not depth:
            return token.start()
        depth += (token[0] == "(") - (token[0] == ")")
    return None


def _compile(pattern: str) -> Matcher:
    if (found := _NOWHERE.fullmatch(pattern)) and _first_outside_groups(found[1], ")") is None:
        occurs = _searcher(found[1])
        return lambda name: not occurs(name)
    excluded, is_one_branch = [], _first_outside_groups(pattern, "|") is None
    while is_one_branch and pattern.startswith(_NOT_AT_START):
        rest = pattern.removeprefix(_NOT_AT_START)
        if (end := _first_outside_groups(rest, ")")) is None or rest[end + 1 : end + 2] in [
            *"*+?{"
        ]:
            break
        excluded.append(f"(?:{rest[:end]})")
        pattern = f"^{rest[end + 1 :]}"
    matches = _searcher(pattern)
    if not excluded:
        return matches
    is_excluded = _searcher(f"^(?:{'|'.join(excluded)})")
    return lambda name: matches(name) and not is_excluded(name)


@functools.lru_cache(1024)
def matcher(pattern: str) -> Matcher:
    """It looks for a match anywhere in a name. Raises ValueError for a pattern that is refused."""
    if pattern == ".*":
        return lambda _: True
    if len(pattern) > MAX_LENGTH:
        raise ValueError(f"a pattern may have {MAX_LENGTH} characters at most")
    try:
        return _compile(pattern)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern {pattern!r} is not in RE2's syntax: {cause!r}") from None
