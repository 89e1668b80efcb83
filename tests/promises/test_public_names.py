"""A program written against a release keeps working: no public name changes unnoticed."""

import difflib
import inspect
import re
from pathlib import Path

import pytest
from promises import public_names

DOCS = Path(__file__).parents[2] / "docs"
MODULES = list(public_names.public_modules())
PINNED = public_names.LISTING.read_text("utf-8").splitlines()


def test_the_names_and_signatures_are_the_listed_ones():
    changes = [*difflib.unified_diff(PINNED, public_names.listing(), n=0, lineterm="")]
    assert not changes, "\n".join(
        [*changes[2:], "If these only add, accept them: python tests/promises/public_names.py"]
    )


@pytest.mark.parametrize("module", MODULES, ids=lambda found: found.__name__)
def test_a_public_module_defines_nothing_that_only_looks_public(module):
    defined = {
        name
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and (module.__spec__.submodule_search_locations or value.__module__ == module.__name__)
    }
    assert {name for name in defined if not name.startswith("_")} <= set(module.__all__)


def pages_that_the_api_page_leads_to():
    api = (DOCS / "api.md").read_text("utf-8")
    linked = set(re.findall(r"\]\((\w+\.md)", api))
    return "\n".join([api, *((DOCS / page).read_text("utf-8") for page in sorted(linked))])


def words_of_code(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


@pytest.mark.parametrize("module", MODULES, ids=lambda found: found.__name__)
def test_the_api_page_has_all_that_can_be_imported(module):
    names = {*module.__name__.split("."), *module.__all__}
    assert names - words_of_code((DOCS / "api.md").read_text("utf-8")) == set()


def test_the_docs_have_every_name_and_keyword():
    names = set()
    for line in PINNED:
        if line.startswith("spillq."):
            names |= {*re.findall(r"\.([A-Za-z]\w*)", line), *re.findall(r"(\w+)=", line)}
    assert len(names) > 200
    assert names - words_of_code(pages_that_the_api_page_leads_to()) == set()


def test_the_docs_have_every_command_and_flag():
    words = {line.split()[-1] for line in PINNED if re.fullmatch(r"\$ spillq [a-z]+", line)}
    words |= {flag for line in PINNED if line[0] == "$" for flag in re.findall(r"--[\w-]+", line)}
    assert len(words) > 50
    pages = "\n".join(page.read_text("utf-8") for page in sorted(DOCS.glob("*.md")))
    assert words - words_of_code(pages) == set()


@pytest.mark.parametrize("name", ["kind", "limit", "clear", "raised", "value"])
def test_an_alarm_is_read_only(store, name):
    with pytest.raises(AttributeError):
        setattr(store.add_alarm("store_size", 1 << 40), name, 0)
