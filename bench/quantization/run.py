"""Measures the accuracy of hexcast's quantization: beside its peers', on Fashion-MNIST, and on the emulator."""

import argparse
import math
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import torch

from bench import cache, pages
from bench.measures import sqnr_db
from bench.quantization import cases, peers
from bench.quantization.programs import Program, data, kept

PRETRAINED = ["resnet-50", "vit-base", "distilbert", "minilm"]
FASHION = ["fashion-mobilenet", "fashion-vit"]
PRECISIONS = ["w8a8", "w8a16"]
EMULATED = [("resnet-50", "w8a8", 3), ("minilm", "w8a8", 8), ("dinov2", "w8a8", 2), ("resnet-50", "w8a16", 3)]


def answers(name: str, outputs: torch.Tensor) -> torch.Tensor:
    """The top class, or for embeddings the nearest other text."""
    if name == "minilm":
        outputs = (outputs @ outputs.T).fill_diagonal_(-math.inf)
    return outputs.argmax(-1)


def score(name: str, outputs: torch.Tensor) -> list[float]:
    """The SQNR, and the share of answers that agree with PyTorch's."""
    expected = data(name, "expected")["output_0"]
    return [sqnr_db(expected, outputs), float((answers(name, outputs) == answers(name, expected)).double().mean())]


def own_outputs(name: str, precision: str) -> torch.Tensor:
    return Program(name, "--precision", precision, "--no-verify").outputs()["output_0"]


def peer_score(name: str, precision: str, peer: str) -> list[float]:
    def measure() -> list[float]:
        """The peers' libraries do not survive sharing a process."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return score(name, process.submit(peers.PEERS[peer], cases.folder(name), precision).result())

    key = cache.key_of(cases.key(), Path(peers.__file__), cache.versions("executorch", "onnxruntime"))
    return list(cache.result(f"quantization/peers/{name}.{precision}.{peer}", key, measure))


def publish_peers() -> None:
    def own_score(name: str, precision: str) -> list[float]:
        return score(name, own_outputs(name, precision))

    rows, summaries = [], []
    for precision in PRECISIONS:
        gains = {}
        for name in PRETRAINED:
            ours = kept(__file__, f"{name}.{precision}", partial(own_score, name, precision))
            theirs = [peer_score(name, precision, peer) for peer in peers.PEERS]
            gains[name] = ours[0] - max(db for db, _ in theirs)
            cells = (f"{db:.1f} dB, {agreement:.0%}" for db, agreement in (ours, *theirs))
            rows.append([name, precision, *cells, f"{gains[name]:+.1f} dB"])
        mean, worst = statistics.mean(gains.values()), min(gains, key=gains.__getitem__)
        figures = f"{mean:.1f} dB in the mean of {len(gains)} models, and {gains[worst]:.1f} dB at worst"
        summaries.append(f"- Gain at {precision}: **{figures}** ({worst}).")
    table = pages.table(["Model", "Precision", "hexcast", *peers.PEERS, "Gain over the better peer"], rows)
    pages.publish("quantization", "\n".join(summaries), table, names_processor=False)


def publish_fashion() -> None:
    def row(name: str) -> list[str]:
        expected = data(name, "expected")
        outputs = [expected["output_0"], *(own_outputs(name, precision) for precision in PRECISIONS)]
        return [name, *(f"{(output.argmax(-1) == expected['labels']).double().mean():.2%}" for output in outputs)]

    rows = (kept(__file__, name, partial(row, name)) for name in FASHION)
    pages.publish("fashion", pages.table(["Model", "fp32", *PRECISIONS], rows), names_processor=False)


def publish_emulator() -> None:
    def row(name: str, precision: str, samples: int) -> list[object]:
        flags = ("--soc", "SM8650", "--require-npu", "--cpu-twin", "--no-verify", "--no-estimate")
        program = Program(name, "--precision", precision, *flags)
        scores = (program.scores(slice(samples), emulates)["output_0"] for emulates in (False, True))
        return [name, precision, samples, *(f"{db:.1f} dB" for db in scores)]

    rows = (kept(__file__, f"{case[0]}.{case[1]}.emulated", partial(row, *case)) for case in EMULATED)
    table = pages.table(["Model", "Precision", "Samples", "CPU", "Emulator"], rows)
    pages.publish("emulator", table, names_processor=False)


def main() -> None:
    tables = {"peers": publish_peers, "fashion": publish_fashion, "emulator": publish_emulator}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--prepare", action="store_true", help="only make the models and measure the peers")
    args = parser.parse_args()
    if args.prepare:
        for name, precision, peer in product(PRETRAINED, PRECISIONS, peers.PEERS):
            peer_score(name, precision, peer)
        for name in FASHION:
            cases.folder(name)
        return
    for table in args.table:
        tables[table]()


if __name__ == "__main__":
    main()
