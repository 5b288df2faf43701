"""Measures the speed and accuracy of language models on the CPU, beside llama.cpp's."""

import argparse
import statistics
import subprocess
import time
from dataclasses import dataclass, field
from itertools import product

from bench import BUILD, pages
from bench.decode import accuracy, peer
from bench.decode.accuracy import Runner
from bench.decode.models import CONTEXT, FORMATS, SMOLLM2, WIDE_LAYERS, Hexcast, Model

LONG_PROMPTS = [(SMOLLM2, 1024), (WIDE_LAYERS, 512)]
SHORT_PROMPT, SHORT_TURNS, STEPS, DECODE_TURNS = 64, 4, 12, 3
# Idle threads spin for a while, which would slow the next runtime's turn.
SETTLING_SECONDS = 0.02


@dataclass
class Results:
    rows: list[list[object]] = field(default_factory=list)
    speedups: dict[str, float] = field(default_factory=dict)

    def add(self, model: Model, precision: str, threads: int, length: int, measured: list[float], *more: str) -> None:
        """`measured` is hexcast's rate, and then each format's with flash attention and without. The faster counts."""
        ours, theirs = measured[0], [max(measured[i : i + 2]) for i in range(1, len(measured), 2)]
        peers = ", ".join(f"{rate:.0f} ({name})" for rate, name in zip(theirs, FORMATS[precision], strict=True))
        speedup = self.speedups[f"{model.title}, {precision}, {length} tokens on {threads}"] = ours / max(theirs)
        self.rows.append([model.title, precision, threads, length, f"{ours:.0f}", peers, f"{speedup:.2f}", *more])

    def publish(self, region: str, length: str, *more: str) -> None:
        header = ["Model", "Precision", "Threads", length, "hexcast", "llama.cpp", "Speed-up", *more]
        pages.publish(region, pages.summary("Speed over llama.cpp", self.speedups), pages.table(header, self.rows))


def seconds(runner: Runner, count: int) -> float:
    tokens = [i * 37 % 250 for i in range(count)]
    start = time.perf_counter()
    runner.feed(tokens)
    return time.perf_counter() - start


def rates(runners: list[Runner], position: int, count: int, calls: int, turns: int) -> list[float]:
    """Each runner's tokens a second, in its best turn. A turn is the median of `calls` calls of `count` tokens."""
    best = [0.0] * len(runners)
    for _ in range(turns):
        for index, runner in enumerate(runners):
            runner.rewind(position)
            time.sleep(SETTLING_SECONDS)
            best[index] = max(best[index], count / statistics.median(seconds(runner, count) for _ in range(calls)))
    return best


def bandwidth(size: float, threads: int) -> float:
    command = [str(BUILD / "bench_bandwidth"), str(int(size)), str(threads)]
    return 1e9 * float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)


def race(model: Model, long_prompt: int, precision: str, threads: int, prefill: Results, decode: Results) -> None:
    runners: list[Runner] = [Hexcast(model.program(precision), threads)]
    all_rows = not model.name  # the random layers stand for a deep model's, of which only the last is cut short
    for name, flash in product(FORMATS[precision], (True, False)):
        runners.append(peer.Llama(model.gguf(name), CONTEXT, threads, flash, all_rows))
    for length, turns in ((SHORT_PROMPT, SHORT_TURNS), (long_prompt, 1)):
        prefill.add(model, precision, threads, length, rates(runners, 0, length, 1, turns))
        measured, size = rates(runners, length, 1, STEPS, DECODE_TURNS), model.step_bytes(precision, length)
        limit = bandwidth(size, threads)
        share = f"{measured[0] * size / limit:.0%} of {limit / 1e9:.0f} GB/s"
        decode.add(model, precision, threads, length, measured, share)
    for runner in runners:
        runner.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--prepare", action="store_true", help="make the files and score them, but time nothing")
    parser.add_argument("--prepare-peer", action="store_true", help="the same, only for llama.cpp")
    args = parser.parse_args()
    peer.set_up()
    for (model, _), (precision, formats) in product(LONG_PROMPTS, FORMATS.items()):
        for name in formats:
            model.gguf(name)
            accuracy.scores(name)
        if not args.prepare_peer:
            model.program(precision)
    if args.prepare_peer:
        return
    pages.publish("decode-accuracy", accuracy.table())
    if args.prepare:
        return
    prefill, decode = Results(), Results()
    for (model, long_prompt), precision, threads in product(LONG_PROMPTS, FORMATS, args.threads):
        race(model, long_prompt, precision, threads, prefill, decode)
    prefill.publish("prefill", "Prompt")
    decode.publish("decode", "Position", "Bandwidth")


if __name__ == "__main__":
    main()
