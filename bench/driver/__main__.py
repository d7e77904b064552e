"""Measures Lamina beside its peers, in interleaved rounds, and prints the ratios."""

import argparse
import contextlib
import fnmatch
import importlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

from . import suites
from .session import BenchmarkError, Row, Session

SCRIPTS = Path(__file__).parents[2] / "scripts"
LEAST_ROUNDS = 3


def load_suites() -> dict[str, list[Row]]:
    return {module.name: importlib.import_module(f"{suites.__name__}.{module.name}").ROWS
            for module in pkgutil.iter_modules(suites.__path__)}


def make_parser(names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("name", nargs="?", choices=names, help="the benchmark (default: all)")
    parser.add_argument("rows", nargs="*", metavar="row", help="a row, or a pattern like 'seq-*'")
    parser.add_argument("--list", action="store_true", help="list the rows and run nothing")
    parser.add_argument("--rounds", type=int, help="runs of each program (default: until the "
                        "ratios are good to a tenth, or for 90 s)")
    parser.add_argument("--seconds", type=float, default=1, help="length of a run (default: 1)")
    parser.add_argument("--size-mib", type=int, default=256, help="size of images (default: 256)")
    parser.add_argument("--no-peers", action="store_true", help="measure Lamina alone, for tuning")
    parser.add_argument("--peers", choices=["debian13"], help="also try that system's QEMU, nbdkit "
                        "and cryptsetup, and compare with the faster version")
    parser.add_argument("--disk", type=Path, default=Path("/var/tmp"),
                        help="a folder on a disk, for direct I/O (default: /var/tmp)")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    return parser


def select(rows: list[Row], patterns: list[str]) -> list[Row]:
    for pattern in patterns:
        if not fnmatch.filter([row.name for row in rows], pattern):
            raise BenchmarkError(f"there is no row '{pattern}'; --list shows them")
    return [row for row in rows
            if any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns or ["*"])]


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} CPUs, "
            f"Linux {os.uname().release}")


def fetch_tree(system: str) -> Path:
    result = subprocess.run([SCRIPTS / f"fetch-{system}"], stdout=subprocess.PIPE, text=True)
    if result.returncode:
        raise BenchmarkError(f"cannot make the tree of {system}")
    return Path(result.stdout.strip())


def run(options: argparse.Namespace, chosen: list[tuple[str, Row]]) -> None:
    print(f"{describe_machine()}; medians of runs of {options.seconds:g} s")
    summary, failures = [], []
    with contextlib.ExitStack() as cleanup:
        session = Session(options.build.resolve(), options.rounds or LEAST_ROUNDS,
                          not options.rounds, options.seconds, options.size_mib,
                          not options.no_peers, options.peers and fetch_tree(options.peers),
                          options.disk, cleanup)
        for name, row in chosen:
            print(f"\n{name}: {row.title}", flush=True)
            try:
                for finding in row.run(session):
                    print(f"  => {finding}", flush=True)
                    summary.append(f"{name:<28}{finding}")
            except BenchmarkError as error:
                print(error, file=sys.stderr)
                failures.append(name)
    if len(chosen) > 1:
        print("", *summary, sep="\n")
    if failures:
        raise BenchmarkError(f"could not measure: {', '.join(failures)}")


def main() -> None:
    available = load_suites()
    options = make_parser(list(available)).parse_intermixed_args()
    try:
        chosen = [(f"{name} {row.name}", row) for name, rows in available.items()
                  if options.name in (None, name) for row in select(rows, options.rows)]
        if options.list:
            for name, row in chosen:
                print(f"{name:<28}{row.title}")
        else:
            run(options, chosen)
    except BenchmarkError as error:
        sys.exit(f"scripts/bench: {error}")


if __name__ == "__main__":
    main()
