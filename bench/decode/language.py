"""Measures a quantized language model against PyTorch, on text that calibration did not see: the KL divergence of its
next-token probabilities, how often its first choice is the same, and its perplexity.

Every token goes through the program's `decode` method. A program for an SoC runs on its CPU twin, which predicts the
NPU's results.
"""

import argparse
import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from bench import cache, pages
from bench.decode.accuracy import WINDOW, Sums, compare
from bench.decode.models import SMOLLM2, Hexcast, Model
from bench.quantization import corpora

RUNS = [(SMOLLM2, None), (SMOLLM2, "SM8650"), (Model("DistilGPT-2", "distilbert/distilgpt2"), None)]
# The windows take turns in this order, so that any number of them has the same mix.
TURNS = ["fortunes", "licences", "fortunes", "Python"]


def windows(tokenizer: Any, count: int) -> list[tuple[str, torch.Tensor]]:
    """Each window's kind of text, and its tokens with the one that follows them."""
    texts = {"fortunes": "\n".join(corpora.fortunes("test")[:2000]), "licences": corpora.licences()}
    texts["Python"] = corpora.python_code()
    streams = {
        kind: iter(torch.tensor(tokenizer.encode(text, verbose=False)).split(WINDOW + 1))
        for kind, text in texts.items()
    }
    kinds = (TURNS[index % len(TURNS)] for index in range(count))
    return [(kind, next(streams[kind])) for kind in kinds]


def row(model: Model, soc: str | None, precision: str, tokens: int) -> list[str]:
    runner, reference = Hexcast(model.program(precision, soc), 1), model.load()
    sums: dict[str, Sums] = defaultdict(Sums)
    for kind, window in windows(transformers.AutoTokenizer.from_pretrained(model.source), math.ceil(tokens / WINDOW)):
        sums[kind] += compare(reference, runner, window)
    runner.close()
    total = sum(sums.values(), Sums())
    divergences = (f"{each:.3f}" for each in (total.divergence(), max(map(Sums.divergence, sums.values()))))
    scores = *divergences, f"{total.agreeing / total.tokens:.1%}", *(f"{each:.2f}" for each in total.perplexities())
    return [model.title, soc or "CPU", f"{total.tokens:,}", *scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="another model's name on Hugging Face")
    parser.add_argument("--soc", help="what --model is compiled for (default: the CPU)")
    parser.add_argument("--precision", default="w4a16")
    parser.add_argument("--tokens", type=int, default=8192, help="at most 40,000")
    args = parser.parse_args()

    def kept_row(model: Model, soc: str | None) -> list[str]:
        key = model.key(cache.build_key(), args.tokens, Path(__file__))
        measure = partial(row, model, soc, args.precision, args.tokens)
        return list(cache.result(f"language/{model.title}.{args.precision}.{soc or 'cpu'}", key, measure))

    runs = [(Model(Path(args.model).name, args.model), args.soc)] if args.model else RUNS
    scores = ["KL divergence", "On the worst kind of text", "Same first choice", "Perplexity", "PyTorch's"]
    table = pages.table(["Model", "Program", "Tokens", *scores], (kept_row(*run) for run in runs))
    pages.publish("language", table, names_processor=False)


if __name__ == "__main__":
    main()
