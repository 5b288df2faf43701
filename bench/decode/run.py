"""`make bench NAME=decode`: the speed and accuracy of language models on the CPU, beside llama.cpp's.

The first run builds llama.cpp and makes the models' files, which takes about a quarter of an hour. Later runs take
two minutes. Delete a file under --folder to have it made again.
"""

import argparse
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import peer
from accuracy import accuracy_rows
from models import CONTEXT, FORMATS, SMOLLM2, Hexcast, Model

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/cpu-decoders.md"
SHORT_PROMPT, SHORT_TURNS, STEPS, DECODE_TURNS = 64, 4, 12, 3
# Idle threads spin for a while, which would slow the next runtime's turn.
SETTLING_SECONDS = 0.02

Runner = Hexcast | peer.Llama
Clock = Callable[[], float]
Rows = list[list[str]]


def seconds(runner: Runner, count: int, clock: Clock) -> float:
    tokens = [i * 37 % 250 for i in range(count)]
    start = clock()
    runner.feed(tokens)
    return clock() - start


def rates(runners: list[Runner], position: int, count: int, calls: int, turns: int, clock: Clock) -> list[float]:
    """Each runner's tokens a second, in its best turn. A turn is the median of `calls` calls of `count` tokens."""
    best = [0.0] * len(runners)
    for _ in range(turns):
        for index, runner in enumerate(runners):
            runner.rewind(position)
            time.sleep(SETTLING_SECONDS)
            best[index] = max(
                best[index], count / statistics.median(seconds(runner, count, clock) for _ in range(calls))
            )
    return best


def bandwidth(size: float, threads: int) -> float:
    command = [str(ROOT / "build/bench_bandwidth"), str(int(size)), str(threads)]
    return 1e9 * float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def race(model: Model, precision: str, threads: int, clock: Clock) -> tuple[Rows, Rows]:
    """The rows for prefill and for decoding. llama.cpp counts with flash attention or without, whichever is faster."""
    formats = FORMATS[precision]
    runners: list[Runner] = [Hexcast(model.path(precision), threads)]
    all_rows = not model.name  # the random layers stand for a deep model's, of which only the last is cut short
    runners += [
        peer.Llama(model.path(name), CONTEXT, threads, flash, all_rows) for name in formats for flash in (True, False)
    ]

    def row(length: int, measured: list[float]) -> list[str]:
        ours, theirs = measured[0], [max(measured[i : i + 2]) for i in range(1, len(measured), 2)]
        peers = ", ".join(f"{rate:.0f} ({name})" for rate, name in zip(theirs, formats, strict=True))
        return [
            model.title,
            precision,
            str(threads),
            str(length),
            f"{ours:.0f}",
            peers,
            f"**{ours / max(theirs):.2f}**",
        ]

    prefill, decode = [], []
    for length, turns in ((SHORT_PROMPT, SHORT_TURNS), (model.long_prompt, 1)):
        prefill.append(row(length, rates(runners, 0, length, 1, turns, clock)))
        measured, size = rates(runners, length, 1, STEPS, DECODE_TURNS, clock), model.step_bytes(precision, length)
        limit = bandwidth(size, threads)
        decode.append([*row(length, measured), f"{measured[0] * size / limit:.0%} of {limit / 1e9:.0f} GB/s"])
    for runner in runners:
        runner.close()
    return prefill, decode


def table(rows: Rows) -> str:
    header, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return f"{header}{'|---' * len(rows[0])}|\n{''.join(body)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "build/bench-decode", help="where files are kept")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--processor-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--write", action="store_true", help=f"also put the tables in {PAGE.relative_to(ROOT)}")
    options = parser.parse_args()
    folder = options.folder.resolve()
    peer.set_up(folder)
    models = [
        Model("SmolLM2-135M", folder / "smollm2", SMOLLM2, 1024),
        Model("1B's layers", folder / "wide", None, 512),
    ]

    def header(length: str) -> list[str]:
        return ["Model", "Precision", "Threads", length, "hexcast", "llama.cpp", "Speed-up"]

    tables = {
        "accuracy": accuracy_rows(models[0]),
        "prefill": [header("Prompt")],
        "decode": [[*header("Position"), "Bandwidth"]],
    }
    clock = time.process_time if options.processor_time else time.perf_counter
    for model in models:
        for precision in FORMATS:
            for threads in options.threads:
                prefill, decode = race(model, precision, threads, clock)
                tables["prefill"] += prefill
                tables["decode"] += decode

    page = PAGE.read_text()
    for name, rows in tables.items():
        print(f"{name}\n\n{table(rows)}")
        old_table = rf"(### {name}.*\n(?:[^|\n].*\n|\n)*?)(\|.*\n)+"
        page = re.sub(old_table, rf"\g<1>{table(rows)}", page, count=1, flags=re.I)
    if options.write:
        PAGE.write_text(page)


if __name__ == "__main__":
    main()
