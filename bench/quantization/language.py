"""Measures a quantized language model against PyTorch, on text that calibration did not see: the KL divergence of its
next-token probabilities, how often its first choice is the same, and its perplexity.

Programs are made by from_pretrained with default options, and every token goes through their `decode` method. A program
for an SoC is run on the CPU, which predicts the NPU's results. Programs and PyTorch's results are kept in the data
folder: delete a program to compile it again.
"""

import argparse
import math
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
import transformers

import corpora
import hexcast

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
CONTEXT, WINDOW = 1024, 256
# The windows take turns in this order, so that any number of them has the same mix.
TURNS = ["fortunes", "licences", "fortunes", "Python"]


@dataclass
class Sums:
    tokens: int = 0
    kl: float = 0
    agreeing: int = 0
    loss: float = 0
    float_loss: float = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    def cells(self) -> list[str]:
        perplexities = (f"{math.exp(loss / self.tokens):.2f}" for loss in (self.loss, self.float_loss))
        return [f"{self.tokens:,}", f"{self.kl / self.tokens:.4f}", f"{self.agreeing / self.tokens:.1%}", *perplexities]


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


def float_logits(model: Any, tokens: torch.Tensor, path: Path) -> torch.Tensor:
    """The last hidden states are kept, since the logits are a hundred times larger."""
    if not path.exists():
        torch.save(model.base_model(tokens[None], use_cache=False).last_hidden_state[0], path)
    return model.get_output_embeddings()(torch.load(path))


def program_logits(program: Any, tokens: torch.Tensor) -> torch.Tensor:
    program.reset_state()
    decode, last = program.decode, torch.tensor([0])
    return torch.cat([decode(token.view(1, 1), torch.tensor([at]), last)[0] for at, token in enumerate(tokens)])


def compare(expected: torch.Tensor, actual: torch.Tensor, following: torch.Tensor) -> Sums:
    """Takes the logarithms of probabilities."""
    kl = (expected.exp() * (expected - actual)).sum()
    agreeing = (expected.argmax(-1) == actual.argmax(-1)).sum()
    losses = (-float(rows.gather(1, following[:, None]).sum()) for rows in (actual, expected))
    return Sums(len(following), float(kl), int(agreeing), *losses)


def measure(name: str, target: str, arguments: argparse.Namespace) -> dict[str, Sums]:
    folder = arguments.data / re.sub(r"\W", "_", name)
    (no_qnn := folder / "no_qnn").mkdir(parents=True, exist_ok=True)
    path = folder / f"{target}-{arguments.precision}.hxp"
    if not path.exists():
        options: dict[str, Any] = {} if target == "cpu" else {"soc": target, "cpu_twin": True, "no_estimate": True}
        hexcast.from_pretrained(name, path, context=CONTEXT, precision=arguments.precision, no_verify=True, **options)
    program = hexcast.load(path, qnn=no_qnn, threads=arguments.threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sums: dict[str, Sums] = defaultdict(Sums)
    for index, (kind, tokens) in enumerate(windows(tokenizer, math.ceil(arguments.tokens / WINDOW))):
        expected = float_logits(model, tokens[:-1], folder / f"window{index}.pt").log_softmax(-1)
        sums[kind] += compare(expected, program_logits(program, tokens[:-1]).log_softmax(-1), tokens[1:])
        if index % 4 == 3:
            print("so far:", *sum(sums.values(), Sums()).cells(), file=sys.stderr)
    return {"all": sum(sums.values(), Sums()), **sums}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", help="may be repeated")
    parser.add_argument("--target", action="append", help="cpu or an SoC; may be repeated (default: cpu and SM8650)")
    parser.add_argument("--precision", default="w4a16")
    parser.add_argument("--tokens", type=int, default=20_000, help="at most 40,000")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--data", type=Path, default=Path("build/language"))
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    print("| Model | Program | Text | Tokens | KL divergence | Same first choice | Perplexity | PyTorch's |")
    print(f"{'|---' * 8}|")
    for name in arguments.model or MODELS:
        for target in arguments.target or ["cpu", "SM8650"]:
            for kind, sums in measure(name, target, arguments).items():
                print(f"| {' | '.join([name, target, kind, *sums.cells()])} |", flush=True)


if __name__ == "__main__":
    main()
