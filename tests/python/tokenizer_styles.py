"""Small tokenizers, trained on the spot, with the pipelines of real models."""

import functools
import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from text_library import PROSE, hostile_strings

SPECIAL = ["<unk>", "<s>", "</s>", "<|user|>", "<|end|>"]
NORMALIZED_SPECIAL = AddedToken("<|end|>", special=True, normalized=True)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
LLAMA_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED_REGEX = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[\p{Han}]+|\p{N}|[\u4e00-\u9fa5]"
    r"| ?[^(\s|[.,!?…。])]+|\s+$"
)


def byte_level(regex=None, **options):
    split = [pre.Split(Regex(regex), "isolated")] if regex else []
    return {
        "pre_tokenizer": pre.Sequence([*split, pre.ByteLevel(add_prefix_space=False, use_regex=not regex)]),
        "decoder": decoders.ByteLevel(),
    } | options


def byte_fallback(strips, **options):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return {
        "model": {"byte_fallback": True, "fuse_unk": True},
        "decoder": decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strips),
    } | options


def around(template):
    return processors.TemplateProcessing(single=template, special_tokens=[("<s>", 1), ("</s>", 2)])


# Each style's "kind" is BPE unless it says otherwise. "model" has members to set after training.
STYLES = {
    "gpt2": byte_level(added=[NORMALIZED_SPECIAL]),
    "roberta": byte_level(
        pre_tokenizer=pre.ByteLevel(add_prefix_space=True),
        post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        added=[AddedToken("<mask>", special=True, lstrip=True), AddedToken("fox", single_word=True)],
    ),
    "llama3": byte_level(
        LLAMA_REGEX,
        model={"ignore_merges": True},
        post_processor=processors.Sequence([processors.ByteLevel(), around("<s> $A")]),
    ),
    "qwen3": byte_level(
        LLAMA_REGEX.replace("{1,3}", ""), normalizer=normalizers.NFC(), added=[AddedToken("<think>", normalized=False)]
    ),
    "cased": byte_level(CASED_REGEX, normalizer=normalizers.NFKC(), added=[NORMALIZED_SPECIAL]),
    "gemma3": byte_fallback(
        strips=False,
        normalizer=normalizers.Replace(" ", "▁"),
        pre_tokenizer=pre.Split(" ", "merged_with_previous"),
        post_processor=around("<s> $A"),
        added=[AddedToken(text, normalized=False) for text in ["\n", "\n\n", "\n\n\n", "▁▁", "\0\0"]],
    ),
    "phi3": byte_fallback(
        strips=True,
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        added=[AddedToken("<|user|>", special=True, rstrip=True), AddedToken("fox")],
    ),
    "mistral": byte_fallback(strips=True, pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)),
    "clip": {
        "trainer": {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "@@"},
        "normalizer": normalizers.Sequence([normalizers.Replace(Regex(r"\s+"), " "), normalizers.Lowercase()]),
        "pre_tokenizer": pre.Split(Regex(r"\w+\b|[^\s\w]+"), "removed", invert=True),
        "decoder": decoders.BPEDecoder(),
    },
    "albert": {
        "kind": "Unigram",
        "normalizer": normalizers.Sequence(
            [normalizers.Nmt(), normalizers.NFKD(), normalizers.StripAccents(), normalizers.Strip()]
        ),
        "pre_tokenizer": pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]),
        "post_processor": around("$A </s> <s>"),
        "decoder": decoders.Metaspace(),
    },
    "unigram with bytes": byte_fallback(
        strips=True,
        kind="Unigram",
        pre_tokenizer=pre.Sequence([pre.Metaspace(), pre.Digits(), pre.Punctuation("merged_with_next")]),
    ),
    "bert": {
        "kind": "WordPiece",
        "normalizer": normalizers.BertNormalizer(),
        "pre_tokenizer": pre.BertPreTokenizer(),
        "post_processor": processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        "decoder": decoders.WordPiece(),
        "added": [AddedToken("Naïve"), NORMALIZED_SPECIAL],
    },
    "words": {
        "kind": "WordLevel",
        "pre_tokenizer": pre.Sequence([pre.Whitespace(), pre.CharDelimiterSplit("o"), pre.Digits(True)]),
    },
    "bytes": {"normalizer": normalizers.ByteLevel(), "pre_tokenizer": pre.Split(Regex("e*"), "contiguous")},
}


@functools.cache
def trained(name):
    """The style's tokenizer.json."""
    style = STYLES[name]
    kind, members, options = style.get("kind", "BPE"), style.get("model", {}), dict(style.get("trainer", {}))
    unknown = {"unk_token": "<unk>"}
    tokenizer = Tokenizer(models.Unigram() if kind == "Unigram" else getattr(models, kind)(**unknown))
    for part in {"normalizer", "pre_tokenizer", "post_processor", "decoder"} & style.keys():
        setattr(tokenizer, part, style[part])
    if kind == "Unigram":
        options |= unknown
    if isinstance(style.get("decoder"), decoders.ByteLevel):
        options["initial_alphabet"] = pre.ByteLevel.alphabet()
    special = SPECIAL + BYTE_TOKENS * members.get("byte_fallback", False)
    trainer = getattr(trainers, f"{kind.replace('BPE', 'Bpe')}Trainer")
    texts = [*PROSE, *(data.decode(errors="replace") for data in hostile_strings(150, SPECIAL, seed=7))]
    tokenizer.train_from_iterator(
        texts, trainer(vocab_size=1500, special_tokens=special, show_progress=False, **options)
    )

    spec = json.loads(tokenizer.to_str())
    spec["model"] |= {key: value for key, value in members.items() if key in spec["model"]}
    spec["added_tokens"] = spec["added_tokens"][: len(SPECIAL)]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(style.get("added", []))
    return tokenizer.to_str()
