"""Times hexcast, ONNX Runtime and ExecuTorch with XNNPACK, taking turns on the zoo's models, and checks their outputs.

Exits 1 if hexcast's float32 output is under 80 dB.
"""

import argparse
import sys
from functools import partial
from itertools import product
from pathlib import Path

from bench import cache, exports, pages
from bench.measures import MIN_FP32_DB
from bench.speed import results
from bench.speed.measuring import compile_case
from bench.speed.results import Row, Table
from bench.speed.runtimes import ExecuTorch, Hexcast, OnnxRuntime
from bench.speed.worker import Job, Maker, measure, start_workers

MODELS = "mobilenet_v2 mobilenet_v3 efficientnet_b0 resnet18 resnet50 convnext_tiny vit_b_16 distilbert"
MAKERS: dict[str, Maker] = {"hexcast": Hexcast, "ONNX Runtime": OnnxRuntime, "ExecuTorch": ExecuTorch}
SUFFIXES = {"ONNX Runtime": "onnx", "ExecuTorch": "pte"}


def converted(name: str, precision: str, peer: str) -> Path:
    case, file = exports.case(name), f"model.{SUFFIXES[peer]}"

    def convert(folder: Path) -> None:
        from bench.speed import peers

        print(f"converting {name} {precision} for {peer}", file=sys.stderr)
        if peer == "ExecuTorch":
            peers.write_executorch(case, precision, folder / file)
        elif precision == "fp32":
            peers.write_onnx(case, folder / file)
        else:
            peers.quantize_onnx(converted(name, "fp32", peer), folder / file, peers.read_inputs(case))

    tools = cache.versions("onnxruntime", "executorch"), Path(__file__).with_name("peers.py")
    key = cache.key_of(exports.model_key(case), *tools)
    return cache.folder(f"cpu/{name}.{precision}.{SUFFIXES[peer]}", key, convert) / file


def prepare(models: list[str], precisions: list[str]) -> dict[tuple[str, str], dict[str, Path]]:
    """The peers' files for each model and precision. A peer that cannot convert a model is left out."""
    files: dict[tuple[str, str], dict[str, Path]] = {each: {} for each in product(models, precisions)}
    for name in models:
        exports.case(name)
    for peer, (name, precision) in product(SUFFIXES, files):  # ExecuTorch last, since importing it changes PyTorch
        try:
            files[name, precision][peer] = converted(name, precision, peer)
        except Exception as failure:
            print(f"{peer} cannot convert {name} {precision}: {failure!r:.300}", file=sys.stderr)
    return files


def measure_model(name: str, precision: str, peer_files: dict[str, Path], args: argparse.Namespace) -> dict[int, Row]:
    """In new processes, so that the first thread count's load time and peak memory are those of a first model."""
    case = exports.case(name)
    files = {"hexcast": compile_case(case, precision, cache.scratch("cpu") / "model.hxp"), **peer_files}
    with start_workers({runtime: MAKERS[runtime] for runtime in files}) as workers:
        return {threads: measure(workers, Job(case, files, threads), args.rounds) for threads in args.threads}


def cells_of(rows: dict[int, Row]) -> list[str]:
    runtimes, first = list(MAKERS), next(iter(rows.values()))
    times = [
        cell for row in rows.values() for cell in (results.times_cell(row, runtimes), f"{results.speedup(row):.2f}")
    ]
    more = [results.figures_cell(first, runtimes, *how) for how in (("first_ms", 0), ("peak_mb", 0), ("sqnr_db", 1))]
    return times + more


def publish(precision: str, table: Table, threads: list[int]) -> None:
    titles = [title for count in threads for title in (f"ms, {results.threads_text(count)}", "Speed-up")]
    header = ["Model", *titles, "Load + first, ms", "Peak MB", "SQNR, dB"]
    summary = pages.summary("Speed over the faster peer", results.speedups(table))
    pages.publish(f"cpu-{precision}", summary, pages.table(header, [[name, *cells_of(table[name])] for name in table]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS.split(), help=f"default: {MODELS}")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "w8a8"], default=["fp32", "w8a8"])
    results.add_common_arguments(parser)
    args = parser.parse_args()
    files = prepare(args.models, args.precision)
    if args.prepare:
        return
    for precision in args.precision:
        table: Table = {}
        for name in args.models:
            run = partial(measure_model, name, precision, files[name, precision], args)
            rows = table[name] = results.resumable(f"cpu/{name}.{precision}", args, run)
            print(name, precision, *cells_of(rows), sep=" | ", file=sys.stderr)
            if precision == "fp32" and min(row["hexcast"].sqnr_db for row in rows.values()) < MIN_FP32_DB:
                sys.exit(f"hexcast's output for {name} is under {MIN_FP32_DB} dB")
        publish(precision, table, args.threads)


if __name__ == "__main__":
    main()
