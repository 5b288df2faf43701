"""Checks that the wrapped model computes what the stock one does, and exports its methods."""

from pathlib import Path
from typing import Any

import torch

from hexcast import _export
from hexcast._errors import Error
from hexcast._transformers.methods import Decoder, SpeechToText, cache_buffers
from hexcast._transformers.widening import Widening

_PROBE_LENGTH = 4
# The two runs differ only in the order of their sums. This is a share of the largest logit.
_TOLERANCE = 2e-3


def _probe_tokens(wrapper: Any) -> Any:
    """Ordinary tokens, from the middle of the vocabulary."""
    return torch.arange(_PROBE_LENGTH)[None] + wrapper.model.get_input_embeddings().num_embeddings // 2


def _probe_decoder(wrapper: Decoder) -> tuple[Any, Any]:
    tokens, positions = _probe_tokens(wrapper), torch.arange(_PROBE_LENGTH)
    padded = tokens[:, [0, 1, 1]]
    steps = [wrapper(padded, positions[:3], torch.tensor([1]))]
    steps += [wrapper(tokens[:, [i]], positions[[i]], torch.tensor([0])) for i in range(2, _PROBE_LENGTH)]
    with Widening():
        return wrapper.model(input_ids=tokens).logits[:, 1:], torch.cat(steps, 1)


def _probe_encoder_decoder(wrapper: Any, source: dict[str, Any]) -> tuple[Any, Any]:
    tokens = _probe_tokens(wrapper)
    states = wrapper.encode(**source)
    steps = [wrapper.decode(tokens[:, [i]], torch.tensor([i])) for i in range(_PROBE_LENGTH)]
    with Widening():
        if isinstance(wrapper, SpeechToText):
            stock = wrapper.model(encoder_outputs=(states,), decoder_input_ids=tokens)
        else:
            unpadded = source["input_ids"][:, : int(source["attention_mask"].sum())]
            stock = wrapper.model(input_ids=unpadded, decoder_input_ids=tokens)
    return stock.logits, torch.cat(steps, 1)


def check_wrapper(wrapper: Any, source: dict[str, Any] | None) -> None:
    """The compile checks a program against its export. This checks the step before: that the model gives the same
    logits with a cache of fixed length and with padding as it does without."""
    expected, actual = _probe_encoder_decoder(wrapper, source) if source else _probe_decoder(wrapper)
    for buffer in cache_buffers(wrapper):
        buffer.zero_()
    if actual.shape != expected.shape or not (actual - expected).abs().max() <= _TOLERANCE * expected.abs().max():
        model_type = wrapper.model.config.model_type
        raise Error(f"a {model_type} model gives other results with a KV cache of fixed length", "unsupported")


def _save(method: Any, examples: dict[str, Any], path: Path, dynamic_shapes: Any = None) -> Path:
    _export.save(_export.export(method, tuple(examples.values()), {}, dynamic_shapes), path)
    return path


def export_decoder(wrapper: Decoder, examples: dict[str, Any], folder: Path) -> Path:
    length = torch.export.Dim.DYNAMIC
    return _save(wrapper, examples, folder / "decoder.pt2", ({1: length}, {0: length}, None))


def export_encoder_decoder(wrapper: Any, examples: dict[str, dict[str, Any]], folder: Path) -> dict[str, Path]:
    return {name: _save(getattr(wrapper, name), examples[name], folder / f"{name}.pt2") for name in examples}
