"""Time default inference on real posteriors beside NumPyro, nutpie and Stan, and print the table.

Every result is added to a log, and the table shows the latest one for each posterior, sampler and seed.
So `--samplers ppl` times ppl again and sets it beside the peers' earlier results.
"""

import argparse
import itertools
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.harness import CHECKOUT, RESULTS, environment, shared_data
from benchmarks.posteriors import cmdstan
from benchmarks.posteriors.references import NAMES
from benchmarks.posteriors.report import details, report
from benchmarks.posteriors.runs import Log, Sampler, measure_seeds

REQUIREMENTS = {"numpyro": ["numpyro", "scipy"], "nutpie": ["pymc", "nutpie", "numba>=0.66", "jax"]}
VARIANTS = {
    "numpyro": ["numpyro"],
    "nutpie": ["nutpie diag", "nutpie low_rank"],
    "stan": ["stan diag", "stan dense"],
}
SAMPLERS = ("ppl", *VARIANTS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.posteriors", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=NAMES, help="posteriors (default: all)")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], help="the seeds (default: 1 2 3)")
    add("--samplers", nargs="*", choices=SAMPLERS, default=SAMPLERS, help="those to run; none just prints")
    add("--python", action="append", type=Path, default=[], help="also run ppl under this interpreter")
    add("--unrepaired", action="store_true", help="also run ppl.NUTS(), which never lengthens its run")
    add("--limit", type=float, default=60, help="seconds after which a run scores zero (default: 60)")
    add("--resume", action="store_true", help="skip the runs that the log already holds")
    add("--log", type=Path, default=RESULTS / "posteriors.jsonl", help="the file of results")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"no posterior is called {unknown[0]}; choose from {', '.join(NAMES)}")
    return arguments


def ppl_under(python: Path) -> Sampler:
    """ppl under `python`, which first compiles the checkout's bytecode for its own version."""
    script = (
        "import sys, jax, benchmarks.harness; benchmarks.harness.compile_bytecode();"
        "print('ppl (Python %d.%d, jax %s)' % (*sys.version_info[:2], jax.__version__))"
    )
    column = subprocess.check_output([python, "-c", script], cwd=CHECKOUT, text=True).strip()
    return Sampler("ppl", python, {"ppl": column})


def peers(names: Iterable[str]) -> Iterator[Sampler]:
    for name in names:
        if python := cmdstan.install() if name == "stan" else environment(name, REQUIREMENTS[name]):
            yield Sampler(name, python, {variant: variant for variant in VARIANTS[name]})


def main() -> None:
    arguments = parse_arguments()
    shared_data()
    ours = [ppl_under(python.absolute()) for python in (Path(sys.executable), *arguments.python)]
    if arguments.unrepaired:
        ours.append(Sampler("ppl", ours[0].python, {"unrepaired": "ppl.NUTS()"}))
    samplers = list(peers(name for name in VARIANTS if name in arguments.samplers))
    if "ppl" in arguments.samplers:
        samplers = ours + samplers

    log = Log(arguments.log)
    for name, sampler in itertools.product(arguments.names, samplers):
        seeds = [
            seed
            for seed in arguments.seeds
            if not (arguments.resume and log.holds(name, sampler.columns.values(), seed))
        ]
        for result in measure_seeds(sampler, name, seeds, arguments.limit):
            log.add(result)
            outcome = result.fault or f"ESS {result.ess:.0f} in {result.cold_seconds:.1f} s"
            print(f"{name}, {result.column}, seed {result.seed}: {outcome}", file=sys.stderr)

    our_columns = [column for sampler in ours for column in sampler.columns.values()]
    peer_columns = list(itertools.chain(*VARIANTS.values()))
    wanted = itertools.product(arguments.names, our_columns + peer_columns, arguments.seeds)
    results = [log.results[key] for key in wanted if key in log.results]
    print(details(results), end="\n\n", file=sys.stderr)
    print(report(results, our_columns, peer_columns))


if __name__ == "__main__":
    main()
