"""A language model's perplexity, and its KL divergence from PyTorch, on text that nothing was calibrated on."""

import math
import operator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers

from bench import cache, pages
from bench.decode import peer
from bench.decode.models import CONTEXT, FORMATS, SMOLLM2, Hexcast
from bench.quantization import corpora

WINDOWS, WINDOW = 8, 256

Runner = Hexcast | peer.Llama


@dataclass
class Sums:
    tokens: int = 0
    kl: float = 0
    agreeing: int = 0
    loss: float = 0
    float_loss: float = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, astuple(self), astuple(other)))

    def divergence(self) -> float:
        return self.kl / self.tokens

    def perplexities(self) -> list[float]:
        """The runner's, and PyTorch's."""
        return [math.exp(loss / self.tokens) for loss in (self.loss, self.float_loss)]


def compare(reference: Any, runner: Runner, window: torch.Tensor) -> Sums:
    """Tokens are decoded one at a time, as a program gives only its last position's logits."""
    tokens, following = window[:-1], window[1:]
    with torch.no_grad():
        expected = reference(tokens[None], use_cache=False).logits[0].log_softmax(-1)
    runner.rewind(0)
    actual = torch.stack([torch.tensor(runner.feed([token])) for token in tokens.tolist()]).log_softmax(-1)
    kl = (expected.exp() * (expected - actual)).sum()
    agreeing = (expected.argmax(-1) == actual.argmax(-1)).sum()
    losses = (-float(rows.gather(1, following[:, None]).sum()) for rows in (actual, expected))
    return Sums(len(following), float(kl), int(agreeing), *losses)


def file_of(kind: str) -> Path:
    """SmolLM2 in one of hexcast's precisions, or one of llama.cpp's formats."""
    return SMOLLM2.program(kind) if kind in FORMATS else SMOLLM2.gguf(kind)


def scores(kind: str) -> Sums:
    """On Debian's fortunes."""

    def measure() -> tuple[Any, ...]:
        tokenizer, reference = transformers.AutoTokenizer.from_pretrained(SMOLLM2.source), SMOLLM2.load()
        stream = torch.tensor(tokenizer.encode("\n".join(corpora.fortunes("test")[:200]), verbose=False))
        runner = Hexcast(file_of(kind), 1) if kind in FORMATS else peer.Llama(file_of(kind), CONTEXT, 1, True)
        windows = stream.unfold(0, WINDOW + 1, WINDOW)[:WINDOWS]
        total = sum((compare(reference, runner, window) for window in windows), Sums())
        runner.close()
        return astuple(total)

    key = cache.key_of(file_of(kind).with_name("key"), Path(__file__))
    return Sums(*cache.result(f"decode/{kind}.accuracy", key, measure))


def table() -> str:
    sums = {kind: scores(kind) for precision, formats in FORMATS.items() for kind in (precision, *formats)}
    rows = [["PyTorch, float32", "", f"{sums['w4a16'].perplexities()[1]:.2f}", ""]]
    for kind, each in sums.items():
        title, megabytes = f"{'hexcast' if kind in FORMATS else 'llama.cpp'} {kind}", file_of(kind).stat().st_size / 1e6
        rows.append([title, f"{megabytes:.0f}", f"{each.perplexities()[0]:.2f}", f"{each.divergence():.4f}"])
    return pages.table(["Format", "File, MB", "Perplexity", "KL divergence"], rows)
