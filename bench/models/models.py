"""Times whole models of many kinds in float32: hexcast through C and through Python, eager PyTorch and ONNX Runtime.

Exits 1 if one of hexcast's outputs is under 80 dB from PyTorch's.
"""

import argparse
import importlib
import sys
from functools import partial
from itertools import chain
from pathlib import Path

from bench import cache, exports, pages
from bench.measures import MIN_FP32_DB
from bench.speed import results
from bench.speed.measuring import compile_case
from bench.speed.results import Row, Table
from bench.speed.runtimes import Hexcast, HexcastInPython, OnnxRuntime, Runtime
from bench.speed.worker import Job, Maker, Worker, measure, start_workers

SETS = {"tuned": "bench.models.tuned", "held-out": "bench.models.held_out"}
OWN = ("hexcast", "hexcast in Python")


def eager_pytorch() -> Runtime:
    """Imports PyTorch only when called, since every worker imports this file."""
    from bench.models.eager import EagerPyTorch

    return EagerPyTorch()


MAKERS: dict[str, Maker] = {
    "hexcast": Hexcast,
    "hexcast in Python": HexcastInPython,
    "PyTorch": eager_pytorch,
    "ONNX Runtime": OnnxRuntime,
}


def prepare(model_set: str, chosen: list[str]) -> list[Path]:
    from bench.models.eager import export

    module = SETS[model_set]
    names = [name for name in importlib.import_module(module).CASES if not chosen or {name, model_set} & set(chosen)]
    key = exports.key(*(Path(__file__).with_name(f"{name}.py") for name in ("blocks", "eager", "tuned", "held_out")))
    return [cache.folder(f"models/{name}", key, partial(export, module)) for name in names]


def measure_model(workers: dict[str, Worker], folder: Path, args: argparse.Namespace) -> dict[int, Row]:
    program = compile_case(folder, "fp32", cache.scratch("models") / "model.hxp")
    files = dict.fromkeys(OWN, program) | {"PyTorch": folder / "module.txt", "ONNX Runtime": folder / "model.onnx"}
    return {threads: measure(workers, Job(folder, files, threads), args.rounds) for threads in args.threads}


def cells_of(rows: dict[int, Row]) -> list[str]:
    def cells(row: Row) -> list[str]:
        return [results.times_cell(row, list(MAKERS)), *(f"{results.speedup(row, own):.2f}" for own in OWN)]

    return list(chain(*map(cells, rows.values())))


def publish(tables: dict[str, Table], threads: list[int]) -> None:
    titles = [title for n in threads for title in (f"ms, {results.threads_text(n)}", "Speed-up, C", "Python")]
    for model_set, table in tables.items():
        summary = pages.summary("Speed over the faster peer, through C", results.speedups(table))
        rows = [[name, *cells_of(table[name])] for name in table]
        pages.publish(f"models-{model_set}", summary, pages.table(["Model", *titles], rows), names_processor=False)
    everything = {name: rows for table in tables.values() for name, rows in table.items()}
    summaries = [
        pages.summary(f"All models, through {language}", results.speedups(everything, own))
        for language, own in zip(("C", "Python"), OWN, strict=True)
    ]
    pages.publish("models", "\n".join(summaries))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"models, or the sets {' and '.join(SETS)} (default: all)")
    results.add_common_arguments(parser)
    args = parser.parse_args()
    sets = {model_set: folders for model_set in SETS if (folders := prepare(model_set, args.models))}
    if not sets:
        sys.exit(f"no set or model is called {' or '.join(args.models)}")
    if args.prepare:
        return
    tables: dict[str, Table] = {model_set: {} for model_set in sets}
    with start_workers(MAKERS) as workers:
        for model_set, folders in sets.items():
            for folder in folders:
                run = partial(measure_model, workers, folder, args)
                rows = tables[model_set][folder.name] = results.resumable(f"models/{folder.name}", args, run)
                print(folder.name, *cells_of(rows), sep=" | ", file=sys.stderr)
                if min(row[own].sqnr_db for row in rows.values() for own in OWN) < MIN_FP32_DB:
                    sys.exit(f"hexcast's output for {folder.name} is under {MIN_FP32_DB} dB")
    publish(tables, args.threads)


if __name__ == "__main__":
    main()
