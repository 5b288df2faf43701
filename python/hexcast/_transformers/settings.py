"""The model's generation config, as the JSON that src/generate/settings.c reads."""

from typing import Any

from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from hexcast._errors import Error, warn
from hexcast._transformers.loading import Pretrained

# Settings that are stored under their own names.
_COPIED = (
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "no_repeat_ngram_size",
    "encoder_no_repeat_ngram_size",
    "min_length",
    "min_new_tokens",
    "max_length",
    "max_new_tokens",
    "forced_bos_token_id",
    "suppress_tokens",
    "begin_suppress_tokens",
    "bad_words_ids",
)
# Settings that hexcast lacks, each with the value at which it has no effect.
_IGNORED = {
    "num_beams": 1,
    "typical_p": 1.0,
    "top_h": None,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "encoder_repetition_penalty": 1.0,
    "exponential_decay_length_penalty": None,
    "guidance_scale": 1.0,
    "penalty_alpha": 0.0,
    "sequence_bias": None,
    "stop_strings": None,
}
_TRANSFORMERS_TOP_K = 50


def _as_list(tokens: Any) -> list[int]:
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)


def _cleans_up_spaces(tokenizer: Any) -> bool:
    """Whether `decode` removes the spaces before punctuation. transformers ignores the setting for some tokenizers."""
    tokens = tokenizer.encode("a . b , c", add_special_tokens=False)
    return bool(tokenizer.decode(tokens) != tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def _speech_settings(pretrained: Pretrained) -> dict[str, Any]:
    config, features = pretrained.model.generation_config, pretrained.features
    if getattr(config, "no_timestamps_token_id", None) is None:
        raise Error("this Whisper's generation_config.json lacks no_timestamps_token_id: update it", "bad_model")
    settings = {
        "sample_rate": features.sampling_rate,
        "no_timestamps_token_id": config.no_timestamps_token_id,
    }
    if not getattr(config, "is_multilingual", False):
        return settings
    languages = {name.strip("<|>"): token for name, token in config.lang_to_id.items()}
    named = str(getattr(config, "language", None) or "").strip("<|>").lower()
    task = getattr(config, "task", None)
    if not named and not task:  # an older config forces the tokens instead
        forced = dict(getattr(config, "forced_decoder_ids", None) or [])
        named = next((code for code, token in languages.items() if token == forced.get(1)), "")
        task = next((name for name, token in config.task_to_id.items() if token == forced.get(2)), None)
    return settings | {
        "languages": languages,
        "language": TO_LANGUAGE_CODE.get(named, named) or None,
        "task": task,
        "transcribe_token_id": config.task_to_id["transcribe"],
        "translate_token_id": config.task_to_id["translate"],
    }


def generation_settings(pretrained: Pretrained) -> dict[str, Any]:
    config = pretrained.model.generation_config
    for name, neutral in _IGNORED.items():
        if getattr(config, name, None) not in (None, neutral):
            warn(f"the model's generation config sets {name}={getattr(config, name)}, which hexcast does not apply")

    settings = {name: getattr(config, name, None) for name in _COPIED}
    start = config.decoder_start_token_id if pretrained.has_encoder else None
    settings |= {
        "context": pretrained.context,
        "start_token_id": config.bos_token_id if start is None else start,
        "eos_token_ids": _as_list(config.eos_token_id),
        "forced_eos_token_id": min(_as_list(config.forced_eos_token_id), default=None),
        "temperature": 0,
        "clean_up_tokenization_spaces": _cleans_up_spaces(pretrained.tokenizer),
    }
    if pretrained.has_encoder and settings["start_token_id"] is None:
        raise Error("the model's generation config has no decoder_start_token_id", "bad_model")
    if config.do_sample:
        settings["temperature"] = 1 if config.temperature is None else config.temperature
        settings["top_k"] = _TRANSFORMERS_TOP_K if config.top_k is None else config.top_k
    if pretrained.features:
        settings |= _speech_settings(pretrained)
    return {name: value for name, value in settings.items() if value is not None}
