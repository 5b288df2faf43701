"""Loads a model and its tokenizer with transformers' own classes. Code from the model's repository is never run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from hexcast._errors import Error, bad_argument, warn
from hexcast._transformers.widening import NARROW_DTYPES

_DEFAULT_CONTEXT, _DEFAULT_ENCODER_CONTEXT, _LEAST_CONTEXT = 1024, 512, 8


@dataclass
class Pretrained:
    model: Any
    tokenizer: Any
    features: Any  # Whisper's feature extractor, or None for a model that reads text
    context: int

    @property
    def has_encoder(self) -> bool:
        return bool(self.model.config.is_encoder_decoder)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def load_part(loader: Any, what: str, source: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(source, trust_remote_code=False, **options)
    except Exception as error:  # transformers raises many kinds
        if "trust_remote_code" in str(error):
            raise Error(f"{source} needs code of its own, which hexcast never runs", "unsupported") from error
        code = "io_error" if isinstance(error, OSError) else "unsupported"
        raise Error(f"cannot load the {what} of {source}: {first_line(error)}", code) from error


def _model_class(config: Any, source: str) -> Any:
    if getattr(config, "quantization_config", None):
        raise Error(f"{source} is quantized already: give the float model, and choose a precision", "unsupported")
    if config.model_type == "whisper":
        return transformers.AutoModelForSpeechSeq2Seq
    if config.is_encoder_decoder and type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForSeq2SeqLM
    # An encoder such as BERT has a class for generating too, but only if it was trained as a decoder.
    is_decoder = type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING or getattr(config, "is_decoder", False)
    if is_decoder and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForCausalLM
    raise Error(
        f"{source} is a {config.model_type} model, and from_pretrained takes a decoder, an encoder-decoder for text, "
        "Whisper or an image classifier: pass any other module to hexcast.compile",
        "unsupported",
    )


def _load_tokenizer(source: str, revision: str | None) -> Any:
    tokenizer = load_part(transformers.AutoTokenizer, "tokenizer", source, revision=revision)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Error(f"the tokenizer of {source} has no tokenizer.json, the form that hexcast reads", "unsupported")
    # Without the tokenizer's files, transformers makes one that has only a few special tokens.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise Error(f"{source} has no tokenizer: save one there with tokenizer.save_pretrained", "bad_model")
    return tokenizer


@contextmanager
def _without_weights() -> Iterator[None]:
    def on_meta(_module: Any, _name: str, weight: Any) -> Any:
        return weight if weight.is_meta else torch.nn.Parameter(weight.to("meta"), weight.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(on_meta):
        yield


def _recompute_buffers(model: Any, model_class: Any) -> None:
    """A model that is loaded in 16 bits also rounds the constants that it computes, such as Gemma's embedding scale.
    This computes them again in float32."""
    stored = model.state_dict()
    rounded = [name for name, value in model.named_buffers() if value.dtype in NARROW_DTYPES and name not in stored]
    if not rounded:
        return
    with _without_weights():
        exact = model_class.from_config(model.config, dtype=torch.float32, trust_remote_code=False)
    for name in rounded:
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, exact.get_buffer(name))


def _rescales_with_length(rope_type: str) -> bool:
    return rope_type in ("dynamic", "longrope")


def _most_positions(config: Any) -> int | None:
    """The longest context that the model was made for. Past it, some rotary embeddings change their frequencies."""
    config = config.get_text_config(decoder=True)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)


def _choose_context(config: Any, wanted: int) -> int:
    if 0 < wanted < _LEAST_CONTEXT:
        raise bad_argument(f"--context must be at least {_LEAST_CONTEXT}")
    most = _most_positions(config)
    context = wanted or (_DEFAULT_ENCODER_CONTEXT if config.is_encoder_decoder else _DEFAULT_CONTEXT)
    if not most or context <= most:
        return context
    if wanted:
        warn(f"the context is {most} tokens and not {wanted}, since the model takes no more")
    return most


def _freeze_rotary_embeddings(model: Any) -> None:
    """Within `_most_positions` the frequencies never change, so the code that would change them is turned off."""
    for module in model.modules():
        rope_type = getattr(module, "rope_type", None)
        if isinstance(rope_type, str) and _rescales_with_length(rope_type):
            module.rope_type = "default"


def load_config(source: str, revision: str | None) -> Any:
    return load_part(transformers.AutoConfig, "configuration", source, revision=revision)


def load(config: Any, source: str, revision: str | None, context: int) -> Pretrained:
    model_class = _model_class(config, source)
    tokenizer = _load_tokenizer(source, revision)
    features = None
    if model_class is transformers.AutoModelForSpeechSeq2Seq:
        features = load_part(transformers.AutoFeatureExtractor, "feature extractor", source, revision=revision)

    model, findings = load_part(
        model_class, "weights", source, revision=revision, dtype="auto", output_loading_info=True
    )
    if missing := sorted(findings["missing_keys"]):
        raise Error(f"{source} lacks weights that generating text needs, such as {missing[0]}", "bad_model")
    _recompute_buffers(model, model_class)
    _freeze_rotary_embeddings(model)
    return Pretrained(model.eval().requires_grad_(False), tokenizer, features, _choose_context(config, context))
