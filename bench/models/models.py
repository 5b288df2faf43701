"""Times whole models of many kinds in float32: hexcast through C and through Python, eager PyTorch and ONNX Runtime.

Exits 1 if one of hexcast's outputs is under 80 dB from PyTorch's.
"""

import argparse
import importlib
import json
import sys
from functools import partial
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "bench/speed"), str(ROOT / "tests/cases"), str(ROOT / "python")]

from measuring import MIN_FP32_DB, compile_case, table_head, table_row  # noqa: E402
from results import Results, Row, add_common_arguments, mean_cell, publish, speedup, times_cell, times_title  # noqa: E402
from runtimes import Hexcast, HexcastInPython, OnnxRuntime, Runtime  # noqa: E402
from worker import Job, Maker, Worker, measure, start_workers  # noqa: E402

SETS = {"tuned": "Tuned models", "unseen": "Held-out models"}  # by module
OWN = ("hexcast", "hexcast in Python")
FILES = dict.fromkeys(OWN, "model.hxp") | {"PyTorch": "facts.json", "ONNX Runtime": "model.onnx"}

Table = dict[str, list[Row]]  # by model, a row for each thread count


def eager_pytorch() -> Runtime:
    """Imports PyTorch only when called, since every worker imports this file."""
    from eager import EagerPyTorch

    return EagerPyTorch()


def prepare(module: str, args: argparse.Namespace) -> list[Path]:
    """The folders of the set's chosen models, each exported the first time and compiled every time."""
    from eager import export

    cases = importlib.import_module(module).CASES
    folders = [args.cache / name for name in cases if not args.models or {name, module} & set(args.models)]
    for folder in folders:
        if not (folder / "facts.json").exists():
            export(module, folder)
        compile_case(args.build, folder, "fp32", folder / "model.hxp")
    return folders


def measure_model(workers: dict[str, Worker], folder: Path, threads: int, rounds: int) -> Row:
    input_names = json.loads((folder / "facts.json").read_text())["inputs"]
    row = measure(workers, Job(folder, input_names, {name: folder / f for name, f in FILES.items()}, threads), rounds)
    scores = ", ".join(f"{name} {figures.sqnr_db:.0f} dB" for name, figures in row.items())
    print(f"{folder.name}: {scores}", file=sys.stderr)
    return row


def format_table(table: Table, threads: list[int]) -> str:
    titles = [title for count in threads for title in (times_title(count), "Speed-up, C", "Python")]
    lines = [table_head("Model", *titles)]
    for name, rows in table.items():
        cells = [(times_cell(row, list(FILES)), *(f"{speedup(row, own):.2f}" for own in OWN)) for row in rows]
        lines.append(table_row(name, *chain(*cells)))
    return "\n".join(lines)


def format_summary(tables: dict[str, Table], threads: list[int]) -> str:
    titles = [f"{count} thread{'s' if count > 1 else ''}, {how}" for count in threads for how in ("C", "Python")]
    lines = [table_head("Geometric mean, and worst", *titles)]
    for title, table in tables.items():
        columns = [[speedup(row, own) for row in rows] for rows in zip(*table.values(), strict=True) for own in OWN]
        lines.append(table_row(title, *(f"{mean_cell(column)}, {min(column):.2f}" for column in columns)))
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"models, or the sets {' and '.join(SETS)} (default: all)")
    parser.add_argument(
        "--check", action="store_true", help="export the models and check the outputs, but time nothing"
    )
    add_common_arguments(parser, "build/bench-models")
    args = parser.parse_args()
    args.build = args.build.resolve()
    folders = {module: prepare(module, args) for module in SETS}
    if not any(folders.values()):
        sys.exit(f"no set or model is called {' or '.join(args.models)}")

    results, tables = Results(args.cache / "results.json", args.resume), dict[str, Table]()
    makers: list[Maker] = [partial(Hexcast, args.build), HexcastInPython, eager_pytorch, OnnxRuntime]
    with start_workers(dict(zip(FILES, makers, strict=True))) as workers:
        for module in filter(folders.get, folders):
            table = tables[SETS[module]] = {}
            for folder in folders[module]:
                run = partial(measure_model, workers, folder, rounds=0 if args.check else args.rounds)
                table[folder.name] = [
                    run(n) if args.check else results.get(f"{folder.name} {n}", partial(run, n)) for n in args.threads
                ]
    everything = {name: rows for table in tables.values() for name, rows in table.items()}
    if not args.check:
        for title, table in tables.items():
            publish(title, format_table(table, args.threads), args.page)
        publish("Summary", format_summary(tables | {"All": everything}, args.threads), args.page)
    scores = [row[own].sqnr_db for rows in everything.values() for row in rows for own in OWN]
    return 0 if min(scores) >= MIN_FP32_DB else 1


if __name__ == "__main__":
    sys.exit(main())
