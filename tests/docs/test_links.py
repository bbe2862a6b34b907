"""The manual's links lead somewhere, and its commands use only options that exist."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import aezoo
from aezoo.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Each link within the project, as a file and an anchor."""
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links(PAGES[0])}
    assert not [page.name for page in PAGES[1:] if page.resolve() not in linked]


def test_the_sites_menu_has_every_page():
    menu = re.findall(r"(?m)^ +- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert sorted(menu) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: aezoo\.(\w+)$", prose(ROOT / "docs/api.md"))
    assert sorted(listed) == aezoo.__all__


def test_every_script_that_the_manual_names_exists():
    texts = (page.read_text(encoding="utf-8") for page in PAGES if page.name != "CHANGELOG.md")
    named = {path for text in texts for path in re.findall(r"\btools/[\w/]+\.\w+", text)}
    assert named and not [path for path in named if not (ROOT / path).exists()]


def test_every_command_in_the_manual_parses():
    commands = typer.main.get_command(app).commands
    lines = [
        line
        for page in PAGES
        for language, block in FENCED.findall(page.read_text(encoding="utf-8"))
        if language in ("sh", "bash")
        for line in re.findall(r"(?m)^aezoo (.*)", block)
    ]
    assert len(lines) > 50
    for line in lines:
        name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
        commands[name].make_context(name, arguments)
