import re
from pathlib import Path

import pytest

import ppl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def title(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    return list(
        re.finditer(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    )


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=title)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        padding = "\n" * example.string.count(
            "\n", 0, example.start(1)
        )  # so that errors give the page's line
        exec(compile(padding + example[1], str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"\[`(\w+)`\]\(", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))
    assert sorted(listed) == ppl.__all__
