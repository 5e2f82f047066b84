"""Installing CmdStan from conda-forge, set up to compile and sample as fast as it can."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ENVIRONMENTS, progress

PREFIX = ENVIRONMENTS / "stan"
TOOLS = ("micromamba", "mamba", "conda")
SETTINGS = (
    "PRECOMPILED_HEADERS=true",
    "STAN_NO_RANGE_CHECKS=true",
    "override CMDSTAN_MAIN_O=src/cmdstan/main.o",  # as shipped: it holds no model code, and takes minutes
)


def install() -> Path | None:
    """The interpreter of an environment with CmdStan and CmdStanPy, built on first use if it can be."""
    programs = PREFIX / "bin"
    receipt = PREFIX / "built"  # written last, so an interrupted build is taken up again
    if not (programs / "cmdstan").exists():
        if not (tool := next(filter(shutil.which, TOOLS), None)):
            progress(f"Skipped Stan: it is installed with one of {', '.join(TOOLS)}, and none is on PATH.")
            return None
        progress(f"Installing CmdStan in {PREFIX}")
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", PREFIX]
        packages = ["cmdstan", "cmdstanpy", "python={}.{}".format(*sys.version_info)]
        subprocess.run([tool, "create", *options, *packages], stdout=sys.stderr, check=True)
    if not receipt.exists():
        compiler = min(programs.glob("*-*g++"))  # named here, as the environment is never activated
        with (programs / "cmdstan" / "make" / "local").open("a") as file:
            print("", f"CXX={compiler}", *SETTINGS, sep="\n", file=file)
        for target in ("build", "examples/bernoulli/bernoulli"):  # the first model finishes the build
            subprocess.run(
                [programs / "make", "-j2", target], cwd=programs / "cmdstan", stdout=sys.stderr, check=True
            )
        receipt.touch()
    return programs / "python"
