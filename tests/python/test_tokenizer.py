"""The tokenizer against the `tokenizers` library, on small tokenizers. with_real_tokenizers.py checks real ones."""

# ruff: noqa: RUF001
import base64
import json
import struct

import pytest
import tokenizers

from text_library import RefusedError, Tokenizer, differences, hostile_strings
from tokenizer_styles import SPECIAL, STYLES, trained


def both(spec):
    text = spec if isinstance(spec, str) else json.dumps(spec)
    return tokenizers.Tokenizer.from_str(text), Tokenizer(text)


def changed(style, **sections):
    return json.loads(trained(style)) | sections


@pytest.mark.parametrize("style", STYLES)
def test_tokens_and_text_equal_the_librarys(style):
    assert differences(*both(trained(style)), count=400) == []


def charsmap(rules):
    """SentencePiece's precompiled map of some rules. Each node of the trie gets 256 units for its children."""
    units, blocks, replacements = [256 << 10] + [0] * 511, {b"": 256}, b""
    for key, replacement in rules.items():
        key = key.encode()
        for end in range(1, len(key) + 1):
            place = blocks[key[: end - 1]] ^ key[end - 1]
            if key[:end] not in blocks:
                blocks[key[:end]] = len(units)
                units[place] = (place ^ len(units)) << 10 | key[end - 1]
                units += [1 << 31] * 256
        units[place] |= 1 << 8
        units[blocks[key]] = 1 << 31 | len(replacements)
        replacements += replacement.encode() + b"\0"
    return base64.b64encode(struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + replacements).decode()


def test_a_precompiled_map_replaces_short_graphemes_whole():
    rules = {"\r": " ", "\u200b": "", "ﬁ": "fi", "e\u0301": "é", "a": "o", "Ａ": "A", "ｶﾞ": "ガ", "ｶ": "カ"}
    normalizer = {"type": "Precompiled", "precompiled_charsmap": charsmap(rules)}
    reference, ours = both(changed("mistral", normalizer=normalizer))
    assert ours.encode("\u200bﬁ e\u0301 a\u0301") == ours.encode("fi é o")
    assert differences(reference, ours, count=400) == []


@pytest.mark.parametrize("style", STYLES)
def test_a_user_cannot_spell_a_special_token(style):
    reference, ours = both(trained(style))
    special = {reference.token_to_id(token) for token in SPECIAL[1:]}
    for token in SPECIAL[1:]:
        assert reference.token_to_id(token) in ours.encode(token)
        for text in [token, f"é {token}{token} x", token.replace("<", "＜")]:
            assert not special & set(ours.encode_pieces([(text, False)]))
        assert not special & set(ours.encode_pieces([(token[:-1], True), (token[-1], False)]))
        assert not special & set(ours.encode_pieces([(token[0], False), (token[1:], True)]))


@pytest.mark.parametrize("style", STYLES)
def test_pieces_encode_as_their_joined_text(style):
    ours, texts = Tokenizer(trained(style)), hostile_strings(200, seed=3)
    for first, second in zip(texts[::2], texts[1::2], strict=True):
        pieces = [(b"<|user|>\n", True), (first, False), (b" <s>x", True), (second, False), (b"<|end|>", True)]
        assert ours.encode_pieces(pieces) == ours.encode(b"".join(text for text, _ in pieces))


def test_text_streams_as_soon_as_a_character_is_whole():
    ours = Tokenizer(changed_json("gpt2", "model", merges=[]))
    assert ours.stream(ours.encode("a€b")) == ["a", "", "", "€", "b", ""]
    assert ours.stream(ours.encode("a€")[:-1]) == ["a", "", "", "\ufffd"]


def changed_json(style, section, **members):
    spec = changed(style)
    return json.dumps(spec | {section: (spec[section] or {}) | members})


@pytest.mark.parametrize("style", ["llama3", "qwen3", "phi3", "albert", "bert"])
def test_long_runs_are_encoded(style):
    """Quadratic time on any of these would hang the test."""
    ours = Tokenizer(trained(style))
    for unit in ["a", " ", "7", "\u0301\u0323", "<|"]:
        assert ours.encode("x" + unit * 300_000)


def test_a_byte_order_mark_and_crlf_are_accepted():
    text = json.dumps(changed("gpt2"), indent=1)
    assert Tokenizer("\ufeff" + text.replace("\n", "\r\n")).encode("The fox") == Tokenizer(text).encode("The fox")


def splitting(regex):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}


@pytest.mark.parametrize(
    ("section", "members", "message"),
    [
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "unsupported: .* pre-tokenizer UnicodeScripts"),
        ("normalizer", {"type": "Novel"}, "unsupported: .* normalizer Novel"),
        ("decoder", {"type": "CTC"}, "unsupported: .* decoder CTC"),
        ("post_processor", {"type": "Novel"}, "unsupported: .* post-processor Novel"),
        ("model", {"type": "Novel"}, "unsupported: .* model Novel"),
        ("model", {"type": "WordPiece"}, "bad_file: .* max_input_chars_per_word"),
        ("model", {"dropout": 0.1}, "unsupported: .* dropout"),
        ("pre_tokenizer", splitting(r"a\h+"), r"unsupported: .* from \\h\+ on"),
        ("pre_tokenizer", splitting(r"[\p{L}&&[^a]]"), "unsupported: .* from &&"),
        ("pre_tokenizer", splitting(r"\d{1,3}+"), r"unsupported: .* from \{1,3\}\+"),
        ("pre_tokenizer", splitting("(a"), "unsupported: .* parenthesis"),
        ("model", {"merges": ["never seen"]}, "bad_file: .* merge 0"),
        ("model", {"vocab": {"a": -1}}, "bad_file: .* entry 0"),
        ("model", {"byte_fallback": "true"}, 'bad_file: .*"byte_fallback" must be true or false'),
        ("pre_tokenizer", {"type": "ByteLevel", "use_regex": "true"}, 'bad_file: .*"use_regex" must be true or false'),
        ("model", {"vocab": None}, "bad_file: .* not a tokenizer.json"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "AAAB"}, "bad_file: .* corrupt"),
    ],
)
def test_what_is_lacking_or_wrong_is_refused_by_name(section, members, message):
    with pytest.raises(RefusedError, match=message):
        Tokenizer(changed_json("gpt2", section, **members))


def test_a_regex_that_backtracks_without_end_is_stopped():
    with pytest.raises(RefusedError, match=r"bad_input: .* limit"):
        Tokenizer(changed_json("gpt2", "pre_tokenizer", **splitting(r"(?:a+a+)+\d"))).encode("a" * 200)
