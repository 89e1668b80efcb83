"""Puts figures into the docs. Each place is marked, as in `<!-- name -->1.5<!-- / -->`."""

import re
from pathlib import Path

DOCS = Path("docs")
PLACE = re.compile(r"<!-- ([\w .-]+) -->.*?<!-- / -->", re.DOTALL)


def table(headings, rows):
    """The first column is of names, and the rest of numbers."""
    head, *body = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join(["", "", head, "|---|" + "--:|" * (len(headings) - 1), *body, "", ""])


def places_in(directory, names):
    return {
        place for name in names for place in PLACE.findall((directory / name).read_text("utf-8"))
    }


def fill(directory, names, texts):
    """Rewrites the pages. Places that `texts` lacks stay as they are."""
    if missing := texts.keys() - places_in(directory, names):
        raise SystemExit(f"The docs have no place for {', '.join(sorted(missing))}.")

    def filled(place):
        name = place[1]
        return f"<!-- {name} -->{texts[name]}<!-- / -->" if name in texts else place[0]

    for page in (directory / name for name in names):
        page.write_text(PLACE.sub(filled, page.read_text("utf-8")), "utf-8")
