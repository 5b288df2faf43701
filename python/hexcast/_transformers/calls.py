"""Turns texts and recordings into sequences of calls of a program's methods, to calibrate and verify on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from hexcast._files import write_tensors

# Calls of one method, in order. Each tensor has a first axis that counts the calls.
Sequence = dict[str, Any]
# For each method, its sequences. The nth sequences of all methods belong to one text.
Calls = dict[str, list[Sequence]]

# Texts are joined until they make a sequence of this many tokens, or of the whole context.
_USUAL_LENGTH = 256


def steps(tokens: list[int], first: int, end: int, length: int) -> Sequence:
    positions = torch.arange(first, end).view(-1, length)
    return {"input_ids": torch.tensor(tokens)[positions][:, None], "cache_position": positions}


def _joined(texts: list[list[int]], context: int, least: int) -> Iterator[list[int]]:
    """Joins short texts and cuts long ones. The first sequence fills the context, if the texts have enough tokens."""
    tokens: list[int] = []
    wanted = context if sum(map(len, texts)) >= 2 * context else least
    is_first = True
    for text in texts:
        for first in range(0, len(text), context):
            tokens += text[first : first + context]
            if len(tokens) >= wanted:
                yield tokens[:context]
                tokens, wanted, is_first = [], min(max(least, _USUAL_LENGTH), context), False
    if len(tokens) >= least:
        yield tokens
    elif is_first:
        yield (tokens * least)[:least]


def decoder_calls(texts: list[list[int]], context: int, chunk: int, fewest_steps: int) -> Calls:
    """Gives `prefill` whole chunks of each text, without padding, and `decode` the next few tokens."""
    calls: Calls = {"prefill": [], "decode": []}
    for tokens in _joined(texts, context, min(chunk + fewest_steps, context)):
        filled = max((len(tokens) - fewest_steps) // chunk, 1) * chunk
        first = min(filled, context - 1)
        prefill = steps(tokens, 0, filled, chunk)
        decode = steps(tokens, first, min(first + fewest_steps, len(tokens)), 1)
        for method, sequence, last in (("prefill", prefill, chunk - 1), ("decode", decode, 0)):
            calls[method].append(sequence | {"last": torch.full((len(sequence["input_ids"]), 1), last)})
    return calls


def text_source(tokens: list[int], length: int) -> dict[str, Any]:
    """The inputs of `encode`, padded as src/generate pads them."""
    tokens = tokens if len(tokens) <= length else [*tokens[: length - 1], tokens[-1]]
    padding = length - len(tokens)
    mask = [1] * len(tokens) + [0] * padding
    return {"input_ids": torch.tensor([tokens + tokens[-1:] * padding]), "attention_mask": torch.tensor([mask])}


def speech_source(samples: Any, length: int) -> dict[str, Any]:
    """The inputs of `encode`, clipped and padded with silence as src/generate does it."""
    return {"samples": torch.nn.functional.pad(samples.clamp(-1, 1), (0, length - len(samples)))[None]}


def made_up_recording(rate: int) -> Any:
    """Three seconds of a loud, gliding buzz over faint noise. It is not speech, but has a spectrum like a voice's."""
    time = torch.arange(3 * rate) / rate
    buzz = 2 * torch.frac(120 * time + 10 * time**2) - 1
    noise = torch.randn(len(time), generator=torch.Generator().manual_seed(0))
    return 0.98 * buzz * torch.sin(4 * torch.pi * time) ** 2 + 0.003 * noise


def first_call(sequence: Sequence) -> dict[str, Any]:
    return {name: tensor[0] for name, tensor in sequence.items()}


def save_calls(calls: Calls, folder: Path) -> dict[str, Path]:
    """Writes a folder for each method, with a file for each sequence."""
    for method, sequences in calls.items():
        (folder / method).mkdir(parents=True)
        for index, sequence in enumerate(sequences):
            write_tensors(folder / method / f"{index:07}.safetensors", sequence)
    return {method: folder / method for method in calls}
