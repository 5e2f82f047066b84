"""Run the benchmarks, and put what each prints in its place in docs/performance.md.

The page says what to run: `<!-- python -m benchmarks.NAME ARGUMENTS -->` opens a benchmark's place, and
`<!-- end -->` closes it. Each output is also saved as benchmarks/.results/NAME.md.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import CHECKOUT, RESULTS, progress

PAGE = CHECKOUT / "docs" / "performance.md"
PLACE = re.compile(
    r"(?P<opening><!-- python -m benchmarks\.(?P<name>\w+)(?P<arguments>[^\n]*) -->\n).*?<!-- end -->",
    re.DOTALL,
)


def commands(page: str) -> dict[str, list[str]]:
    """The arguments of each benchmark that has a place on the page."""
    return {place["name"]: shlex.split(place["arguments"]) for place in PLACE.finditer(page)}


def filled(page: str, name: str, output: str) -> str:
    """The page with `output` in the place of the benchmark `name`."""
    body = f"\n{output.strip()}\n\n<!-- end -->"
    return PLACE.sub(lambda place: place["opening"] + body if place["name"] == name else place[0], page)


def run(name: str, arguments: list[str], saved: Path) -> str:
    """What the benchmark prints, which is also saved. Nothing, if it fails or is skipped."""
    progress(f"Running {name}")
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    process = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, encoding="utf-8")
    if process.returncode or not process.stdout:
        return ""
    saved.parent.mkdir(exist_ok=True)
    saved.write_text(process.stdout, "utf-8")
    return process.stdout


def main() -> None:
    known = commands(PAGE.read_text("utf-8"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(known), help=f"of {', '.join(known)} (default: all)")
    parser.add_argument("--saved", action="store_true", help="run nothing, and use the saved outputs")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"the page has no place for {unknown[0]}; choose from {', '.join(known)}")

    missing = []
    for name in options.names:
        saved = RESULTS / f"{name}.md"
        if options.saved:
            output = saved.read_text("utf-8") if saved.exists() else ""
        else:
            output = run(name, known[name], saved)
        if output:
            PAGE.write_text(filled(PAGE.read_text("utf-8"), name, output), "utf-8")
        else:
            missing.append(name)
    if missing:
        sys.exit(
            f"There is no output from {', '.join(missing)}, so the page keeps its earlier figures there."
        )


if __name__ == "__main__":
    main()
