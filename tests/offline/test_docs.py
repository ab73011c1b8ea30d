"""The manual's links lead somewhere, its policies load, and the man page has every option."""

import re

import pytest
from helpers import ROOT, blocks_in

from autorelease.cli.main import cli
from autorelease.cli.man_page import man_page
from autorelease.core.policy import Policy
from autorelease.policy_file import TOP, parse_policy

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_each_page
def test_every_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in prose_of(ROOT / "README.md")
    ] == []


def test_every_policy_in_the_manual_loads():
    texts = [text for page in PAGES for text in blocks_in(page, "toml")]
    texts += re.findall(r"(?s)policy.toml <<'EOF'\n(.*?)EOF", (ROOT / "docs/admins.md").read_text())
    assert len(texts) >= 8
    assert all(parse_policy(text, "") != Policy(path="") for text in texts)


def test_every_key_is_in_the_manual():
    assert [key for key in TOP if not re.search(rf"`(\[\[)?{key}\b", (ROOT / "docs/policy.md").read_text())] == []


def test_the_man_page_has_every_command_and_option():
    text = "\n".join(man_page()).replace("\\-", "-")
    for name, command in cli.commands.items():
        section = text.partition(f".SS \\&autorelease {name} ")[2].partition("\n.S")[0]
        assert [
            option for param in command.params for option in param.opts if option[0] == "-" and option not in section
        ] == []
