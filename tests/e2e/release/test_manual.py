"""The manual's links lead somewhere, and its chart shows its table."""

import re
import subprocess
import sys

from harness import ROOT

README = ROOT / "README.md"
PAGES = [README, *(ROOT / "docs").rglob("*.md")]


def anchors(page):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


def test_every_link_has_its_target():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or anchor and anchor not in anchors(target):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_readme_leads_to_every_page():
    assert not [page.name for page in PAGES[1:]
                if f"({page.relative_to(ROOT)})" not in README.read_text()]


def test_chart_is_of_the_figures_in_the_readme():
    chart = subprocess.check_output([sys.executable, ROOT / "scripts/chart.py"],
                                    input=README.read_bytes())
    assert chart == (ROOT / "docs/speed.svg").read_bytes()
