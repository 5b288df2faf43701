"""Runs the conformance suite. Exports are cached, so only the first run needs PyTorch, and takes most of the time.

PYTHONPATH=tests/python python -m conformance build/hexcast --cache build/conformance --page docs/ops.md
PYTHONPATH=tests/python python -m conformance build/hexcast --cache build/conformance --only 'linalg.*' --refusals
"""

import argparse
import contextlib
import fnmatch
import gc
import io
import json
import logging
import multiprocessing
import os
import sys
import warnings
from pathlib import Path

from conformance import page
from conformance.checking import PASSED, REFUSED, WRONG, Verdict, check_entry

FEWEST_PASSING = 330
DECOMPOSED_SAMPLES = 6  # of each entry: decomposing is slower still than exporting


def survey_pytorch(cache: Path) -> dict:
    """The names of the entries and of the Core ATen ops, kept with the exports that they describe."""
    path = cache / "pytorch.json"
    if not path.exists():
        import torch

        from conformance import opinfo

        cache.mkdir(parents=True, exist_ok=True)
        survey = {"version": torch.__version__.split("+")[0], "entries": [*opinfo.ENTRIES], "core": opinfo.core_ops()}
        path.write_text(json.dumps(survey))
    return json.loads(path.read_text())


def export(suite: str, name: str, cache: Path) -> None:
    from conformance import opinfo, supplement

    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    with contextlib.redirect_stderr(io.StringIO()):  # torch.export prints each graph that it gives up on
        if suite == "supplement":
            supplement.export(name, cache)
        elif suite == "decomposed":
            opinfo.export(name, cache, decompose=True, at_most=DECOMPOSED_SAMPLES)
        else:
            opinfo.export(name, cache)


def run_entry(job: tuple[str, str, argparse.Namespace]) -> tuple[str, str, list[Verdict]]:
    suite, name, args = job
    folder = args.cache / suite / name
    if suite == "supplement" or not (folder / "entry.json").exists():
        export(suite, name, folder.parent)
    return suite, name, check_entry([args.binary], folder)


def print_verdicts(suite: str, name: str, verdicts: list[Verdict], outcome: str) -> None:
    if found := [verdict for verdict in verdicts if verdict.outcome == outcome]:
        first = found[0]
        print(f"{outcome}: {suite}/{name}, {len(found)} of {len(verdicts)}: ({first.arguments}): {first.detail}")


def shortfalls(suites: dict[str, page.Results], core_ops: list[str]) -> list[str]:
    """What a full run must reach, beyond having no wrong result."""
    found = [f"no sample with {op} passed" for op, why in page.untested_core_ops(core_ops, suites).items() if not why]
    found += [f"{name} did not pass" for name, got in suites["supplement"].items() if page.standing(got) != PASSED]
    if page.count_standings(suites["default"])[PASSED] < FEWEST_PASSING:
        found.append(f"fewer than {FEWEST_PASSING} entries passed")
    return found


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--cache", type=Path, required=True, help="folder for the exports; delete it to export again")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--refusals", action="store_true", help="print the refusals too")
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--only", nargs="+", metavar="GLOB", help="entries to run, as NAME or SUITE/NAME")
    scope.add_argument("--page", type=Path, help="where to write the supported-ops page")
    return parser.parse_args()


def selected_entries(args: argparse.Namespace, opinfo_names: list[str]) -> list[tuple[str, str]]:
    entries = [(suite, name) for suite in ("default", "decomposed") for name in opinfo_names]
    if not args.only or any(pattern.startswith("supplement/") for pattern in args.only):
        from conformance import supplement

        entries += [("supplement", name) for name in supplement.ENTRIES]
    patterns = [pattern if "/" in pattern else f"*/{pattern}" for pattern in args.only or ["*"]]
    return [entry for entry in entries if any(fnmatch.fnmatchcase("/".join(entry), glob) for glob in patterns)]


def main() -> int:
    os.environ["OMP_NUM_THREADS"] = "1"
    gc.set_threshold(100_000)  # at the default, searching PyTorch's objects for cycles takes a sixth of the time
    args = parse_arguments()
    pytorch = survey_pytorch(args.cache)
    jobs = [(suite, name, args) for suite, name in selected_entries(args, pytorch["entries"])]
    suites: dict[str, page.Results] = {}
    with multiprocessing.Pool(args.jobs) as pool:
        for suite, name, verdicts in pool.imap(run_entry, jobs):
            suites.setdefault(suite, {})[name] = verdicts
            for outcome in (WRONG, REFUSED) if args.refusals else (WRONG,):
                print_verdicts(suite, name, verdicts, outcome)

    counts = {suite: page.count_standings(results) for suite, results in suites.items()}
    for suite, count in counts.items():
        print(f"{suite}: " + ", ".join(f"{number} {kind}" for kind, number in count.most_common()))
    faults = [] if args.only else shortfalls(suites, pytorch["core"])
    for fault in faults:
        print(fault)
    if args.page:
        args.page.write_text(page.render(suites, pytorch["version"], pytorch["core"], DECOMPOSED_SAMPLES))
    return 1 if faults or not jobs or any(count[WRONG] for count in counts.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
