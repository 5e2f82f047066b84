import importlib.util
import sys

import pytest

from benchmarks import __main__ as runner
from benchmarks.harness import pivot_table, with_ratio

PAGE = """Before.
<!-- python -m benchmarks.one --limit 15 -->
old one
<!-- end -->
Between.
<!-- python -m benchmarks.two -->
old two
<!-- end -->
After.
"""


@pytest.fixture
def page(tmp_path, monkeypatch):
    """A checkout in which `one` prints its arguments, and `two` fails half way."""
    (folder := tmp_path / "benchmarks").mkdir()
    (folder / "__init__.py").touch()
    (folder / "one.py").write_text(r"import sys; print(*sys.argv[1:], r'\1'); print('busy', file=sys.stderr)")
    (folder / "two.py").write_text("print('half'); raise SystemExit(1)")
    (path := tmp_path / "page.md").write_text(PAGE)
    for name, value in {"CHECKOUT": tmp_path, "RESULTS": folder / ".results", "PAGE": path}.items():
        monkeypatch.setattr(runner, name, value)
    return path


def test_output_replaces_only_its_own_place_and_can_be_used_again(page, monkeypatch):
    expected = PAGE.replace("old one", "\n--limit 15 \\1\n")
    monkeypatch.setattr(sys, "argv", ["benchmarks"])
    with pytest.raises(SystemExit, match="no output from two"):
        runner.main()
    assert page.read_text() == expected

    page.write_text(PAGE)
    (page.parent / "benchmarks" / "one.py").unlink()
    monkeypatch.setattr(sys, "argv", ["benchmarks", "one", "--saved"])
    runner.main()
    assert page.read_text() == expected


def test_every_place_in_the_manual_is_closed_and_names_a_benchmark():
    page = runner.PAGE.read_text("utf-8")
    names = runner.commands(page)
    assert len(names) == page.count("<!-- python") == page.count("<!-- end -->") > 0
    assert all(importlib.util.find_spec(f"benchmarks.{name}") for name in names)


def test_a_pivot_leaves_missing_cells_empty():
    cells = {("a", "x"): with_ratio(1234.5, 2.0), ("b", "y"): with_ratio(0.12345, 3.0, is_bound=True)}
    assert pivot_table("row", cells).replace(" ", "").splitlines()[2:] == [
        "|a|1,234(2×)||",
        "|b||0.123(>3×)|",
    ]
