"""Commands that need an optional extra."""

import importlib.util

from spillq._cli.exits import CommandError, Exit


def require_extra(command: str, extra: str, modules: tuple[str, ...]) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise CommandError(
            Exit.USAGE,
            f"`spillq {command}` needs the extra spillq[{extra}] (missing: {', '.join(missing)}). "
            f"In a clone of spillq, run: pip install '.[{extra}]'",
        )
