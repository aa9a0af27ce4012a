"""The manual's links lead somewhere, and it names every command and setting."""

import pkgutil
import re

import pytest

from slowloop.cli import commands
from slowloop.contract.settings import Experiment
from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_command_and_setting_is_listed():
    names = {
        "commands.md": [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)],
        "settings.md": Experiment.model_fields.keys() - {"observation", "action"},
    }
    for page, listed in names.items():
        assert [name for name in listed if f"`{name}" not in (ROOT / "docs" / page).read_text()] == []
