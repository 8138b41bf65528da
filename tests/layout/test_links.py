"""Every link of the manual leads somewhere, and so does every mention of a page in the source."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

# The error messages, the text of --help and the man page all come from these directories.
SOURCES = ["bindings", "cmake", "cuda", "engine", "examples", "scripts", "tools"]


def prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def exists(target: Path, anchor: str) -> bool:
    return target.exists() and (not anchor or anchor in anchors_of(target))


def broken_links(page: Path) -> Iterator[str]:
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose):
        path, _, anchor = link.partition("#")
        if not exists(page.parent / path if path else page, anchor):
            yield link


def broken_mentions(text: str) -> Iterator[str]:
    for mention in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", text):
        path, _, anchor = mention.partition("#")
        if not exists(ROOT / path, anchor):
            yield mention


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page: Path) -> None:
    assert list(broken_links(page)) == []


@pytest.mark.parametrize("directory", SOURCES)
def test_the_source_names_only_pages_that_exist(directory: str) -> None:
    files = [path for path in (ROOT / directory).rglob("*") if path.is_file()]
    assert files
    broken = [
        f"{path}: {mention}"
        for path in files
        for mention in broken_mentions(path.read_text(errors="replace"))
    ]
    assert broken == []


def test_missing_pages_and_headings_are_noticed(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    links = "[a](#a-title) [b](#comment) [c](page.md#no) [d](no.md)"
    page.write_text(f"# A `title`\n```sh\n# comment\n```\n{links}\n")
    assert list(broken_links(page)) == ["#comment", "page.md#no", "no.md"]
    text = "See docs/lua.md#tasks, docs/lua.md#no and docs/no.md."
    assert list(broken_mentions(text)) == ["docs/lua.md#no", "docs/no.md"]


def test_the_readme_lists_every_page() -> None:
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_map_of_the_source_names_only_paths_that_exist(page: str) -> None:
    paths = re.findall(r"`((?:bindings|engine|scripts|tests)/[\w./]*)`", (ROOT / page).read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
