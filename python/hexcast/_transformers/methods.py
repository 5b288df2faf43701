"""Gives a stock model the methods that src/generate calls, by handing it a KV cache that lives in buffers.

A decoder has `prefill` and `decode`, which are one export at two lengths. A model with an encoder has `encode`, which
fills the cross-attention cache, and `decode`. docs/decoders.md lists their inputs."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers.cache_utils import (
    Cache,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
    StaticLayer,
)
from transformers.modeling_outputs import BaseModelOutput

from hexcast._errors import Error
from hexcast._transformers.loading import Pretrained
from hexcast._transformers.widening import Widening


class _BufferLayer(StaticLayer):
    """One layer's cache, as two buffers. It has every position, even if the layer attends to a sliding window."""

    def __init__(self, buffers: Any, positions: Any) -> None:
        super().__init__(buffers.keys.shape[2])
        self.keys, self.values, self.positions, self.is_initialized = buffers.keys, buffers.values, positions, True

    def update(self, keys: Any, values: Any, *_args: Any, **_kwargs: Any) -> tuple[Any, Any]:
        return self.keys.index_copy_(2, self.positions, keys), self.values.index_copy_(2, self.positions, values)

    def get_seq_length(self) -> Any:
        return self.max_cache_len if self.positions is None else self.positions[0]


def _buffers_like(cache: Any, length: int, model_type: str) -> Any:
    """Empty buffers of `length` positions, for each layer of a cache that the model has made for itself."""
    layers = getattr(cache, "layers", None)
    if not layers or any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
        raise Error(f"a {model_type} model keeps state other than keys and values, which hexcast lacks", "unsupported")
    modules = torch.nn.ModuleList()
    for layer in (layer for layer in layers if layer.is_initialized):
        modules.append(torch.nn.Module())
        for name, rows in (("keys", layer.keys), ("values", layer.values)):
            modules[-1].register_buffer(name, torch.zeros(1, rows.shape[1], length, rows.shape[3]))
    return modules


def _cache_in(modules: Any, positions: Any = None) -> Any:
    return Cache(layers=[_BufferLayer(buffers, positions) for buffers in modules])


class _Wrapper(torch.nn.Module):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.model, self.context = pretrained.model, pretrained.context
        self.keywords = set(inspect.signature(self.model.forward).parameters)
        self.cache_keyword = "cache" if "cache" in self.keywords else "past_key_values"

    def call(self, cache: Any, **arguments: Any) -> Any:
        """Runs the model in float32, with those of the arguments that it takes."""
        taken = {name: value for name, value in arguments.items() if name in self.keywords}
        with Widening():
            return self.model(**taken, **{self.cache_keyword: cache}, use_cache=True)


class Decoder(_Wrapper):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(pretrained)
        result = self.call(None, input_ids=torch.zeros(1, 1, dtype=torch.int64))
        self.cache = _buffers_like(result.get(self.cache_keyword), self.context, self.model.config.model_type)

    def forward(self, input_ids: Any, cache_position: Any, last: Any) -> Any:
        """The logits after token `last` of this call. Any tokens after it are padding, which later calls overwrite."""
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _head, states: states[0].index_select(1, last)):
            return self.call(
                _cache_in(self.cache, cache_position),
                input_ids=input_ids,
                attention_mask=torch.ones(1, self.context, dtype=torch.int64),
                position_ids=cache_position[None],
                cache_position=cache_position,
            ).logits


class EncoderDecoder(_Wrapper):
    """What text and speech models share: the two caches, and the decoder."""

    def __init__(self, pretrained: Pretrained, source_length: int) -> None:
        super().__init__(pretrained)
        self.states_shape = (1, source_length, self.model.get_encoder().config.hidden_size)
        cache, model_type = self._first_step(torch.zeros(1, 1, self.states_shape[2])), self.model.config.model_type
        self.cache = _buffers_like(cache.self_attention_cache, self.context, model_type)
        self.cross_cache = _buffers_like(cache.cross_attention_cache, source_length, model_type)
        self.register_buffer("source_mask", None)

    def _first_step(self, states: Any) -> Any:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        token = torch.zeros(1, 1, dtype=torch.int64)
        self.call(cache, encoder_outputs=BaseModelOutput(states), decoder_input_ids=token)
        return cache

    def run_encoder(self, *source: Any) -> Any:
        """A step of the decoder makes the cross-attention keys and values. The compiler drops the rest of that step."""
        with Widening():
            states = self.model.get_encoder()(*source).last_hidden_state
        for buffers, layer in zip(self.cross_cache, self._first_step(states).cross_attention_cache.layers, strict=True):
            buffers.keys.copy_(layer.keys)
            buffers.values.copy_(layer.values)
        return states

    def decode(self, input_ids: Any, cache_position: Any) -> Any:
        return self.call(
            EncoderDecoderCache(_cache_in(self.cache, cache_position), _cache_in(self.cross_cache)),
            encoder_outputs=BaseModelOutput(torch.zeros(()).expand(self.states_shape)),  # only their shape is read
            attention_mask=self.source_mask,
            decoder_input_ids=input_ids,
            decoder_attention_mask=torch.ones(1, self.context, dtype=torch.int64),
            decoder_position_ids=cache_position[None],
            cache_position=cache_position,
        ).logits


def _as_lookup(bucket_of: Callable[..., Any], context: int) -> Callable[..., Any]:
    """T5 and its kin sort distances into buckets by a logarithm, which float16 would round into the wrong one. This
    computes every distance's bucket as a constant, and looks the needed ones up."""

    def look_up(distances: Any, *args: Any, **kwargs: Any) -> Any:
        table = bucket_of(torch.arange(-context, context), *args, **kwargs)
        return table.index_select(0, (distances + context).flatten()).view(distances.shape)

    return look_up


class TextToText(EncoderDecoder):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(pretrained, pretrained.context)
        self.source_mask = torch.ones(1, self.context, dtype=torch.bool)
        for module in self.model.get_decoder().modules():
            if hasattr(module, "_relative_position_bucket"):
                module._relative_position_bucket = _as_lookup(module._relative_position_bucket, self.context)

    def encode(self, input_ids: Any, attention_mask: Any) -> Any:
        self.source_mask.copy_(attention_mask)
        return self.run_encoder(input_ids, attention_mask)


class SpeechToText(EncoderDecoder):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(pretrained, pretrained.model.config.max_source_positions)
        features = pretrained.features
        self.frame, self.hop = features.n_fft, features.hop_length
        self.register_buffer("mel_filters", torch.tensor(features.mel_filters.T, dtype=torch.float32).contiguous())

    def log_mel(self, samples: Any) -> Any:
        """Whisper's front end. That of transformers takes NumPy arrays, so it cannot be exported."""
        spectrum = torch.stft(samples, self.frame, self.hop, window=torch.hann_window(self.frame), return_complex=True)
        bands = (self.mel_filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(bands, bands.max() - 8) + 4) / 4

    def encode(self, samples: Any) -> Any:
        return self.run_encoder(self.log_mel(samples))


def wrap(pretrained: Pretrained) -> Any:
    if pretrained.features:
        return SpeechToText(pretrained)
    return TextToText(pretrained) if pretrained.has_encoder else Decoder(pretrained)


def cache_buffers(wrapper: Any) -> Iterator[Any]:
    yield from wrapper.cache.buffers()
    if isinstance(wrapper, EncoderDecoder):
        yield from wrapper.cross_cache.buffers()
