"""Toy models with the methods and attachments that `hexcast generate` needs, made without transformers."""

import json

import torch
from torch import nn

from harness import hexcast

CONTEXT, CHUNK, WIDTH = 72, 32, 32
END, USER, VOCABULARY = 256, 257, 262
ENGLISH, GERMAN, TASK, NO_TIMESTAMPS = range(258, 262)
LETTERS = range(ord("a"), ord("z") + 1)
RATE, WINDOW, BEEP = 8000, 48000, 4000


def byte_tokenizer():
    """A tokenizer.json in which each byte is a token, with its own value as its id."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    return {
        "added_tokens": [{"id": END, "content": "<end>", **flags}, {"id": USER, "content": "<user>", **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def chat_template():
    """Each message is followed by <end>, and the user's are preceded by <user>."""
    asked = [{"text": "<user>"}, {"role": "user"}, {"text": "<end>"}]
    answered = [*asked, {"role": "assistant"}, {"text": "<end>"}]
    plain = {"only": asked, "first": answered, "middle": answered, "last": asked}
    system = [{"role": "system"}, {"text": "<end>"}]
    return {
        "without_system": plain,
        "with_system": plain | {"only": system + asked, "first": system + answered},
        "refused": {},
    }


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.mix, self.head = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.register_buffer("keys", torch.zeros(1, 1, CONTEXT, WIDTH))
        self.register_buffer("values", torch.zeros(1, 1, CONTEXT, WIDTH))

    def project(self, tokens, positions):
        return (3 * self.mix(self.tokens(tokens) + self.places(positions)))[:, None].chunk(3, -1)

    def forward(self, input_ids, cache_position, last):
        query, keys, values = self.project(input_ids, cache_position)
        keys, values = (
            self.keys.index_copy_(2, cache_position, keys),
            self.values.index_copy_(2, cache_position, values),
        )
        mask = torch.arange(CONTEXT) <= cache_position[:, None]
        return self.head(nn.functional.scaled_dot_product_attention(query, keys, values, mask)[:, 0, last])

    def greedy(self, prompt, count, allowed=range(VOCABULARY)):
        """The next tokens, computed with no cache and no padding."""
        tokens, allowed = list(prompt), list(allowed)
        for _ in range(count):
            projected = self.project(torch.tensor([tokens]), torch.arange(len(tokens)))
            logits = self.head(nn.functional.scaled_dot_product_attention(*projected, is_causal=True)[0, 0, -1])
            tokens.append(allowed[logits[allowed].argmax()])
        return tokens[len(prompt) :]

    def export(self, folder):
        length = torch.export.Dim("length", max=CONTEXT)
        example = (torch.arange(CHUNK)[None], torch.arange(CHUNK), torch.tensor([0]))
        exported = torch.export.export(self, example, dynamic_shapes=({1: length}, {0: length}, None))
        torch.export.save(exported, folder / "decoder.pt2")
        return [folder / "decoder.pt2", "--shape", f"prefill:input_ids=1x{CHUNK}", "--shape", "decode:input_ids=1x1"]


class Listener(nn.Module):
    """Writes an "a" for each beep in its window, or "x" if it hears a part of one. It takes the beeps for German."""

    def __init__(self):
        super().__init__()
        self.register_buffer("beeps", torch.zeros(1))

    def encode(self, samples):
        return self.beeps.copy_((samples > 0.25).sum(1) / BEEP) + 0

    def decode(self, input_ids, cache_position):
        letter = torch.where((self.beeps - self.beeps.round()).abs() < 0.01, ord("a"), ord("x"))
        token = torch.where(cache_position - 3 < self.beeps.round(), letter, END)
        return (torch.arange(VOCABULARY) == torch.where(input_ids == USER, GERMAN, token)).float()[None]

    def export(self, folder):
        examples = {"encode": (torch.zeros(1, WINDOW),), "decode": (torch.tensor([[0]]), torch.tensor([0]))}
        for name, example in examples.items():
            self.forward = getattr(self, name)
            torch.export.save(torch.export.export(self, example), folder / f"{name}.pt2")
        return [folder / f"{name}.pt2" for name in examples]


SPEECH = {
    "sample_rate": RATE,
    "start_token_id": USER,
    "eos_token_ids": [END],
    "languages": {"en": ENGLISH, "de": GERMAN},
    "transcribe_token_id": TASK,
    "no_timestamps_token_id": NO_TIMESTAMPS,
}


def compile_generator(exported, program, *flags, **settings):
    files = {
        "generation": {"context": CONTEXT, **settings},
        "tokenizer": byte_tokenizer(),
        "chat_template": chat_template(),
    }
    for name, contents in files.items():
        (path := program.with_name(f"{name}.json")).write_text(json.dumps(contents))
        flags += ("--attach", f"{name}={path}")
    hexcast("compile", *exported, "-o", program, "--no-verify", *flags)
    return program


def all_but(allowed):
    return sorted(set(range(VOCABULARY)) - set(allowed))


def compile_speller(exported):
    """A program that writes only letters, and never stops by itself."""
    return compile_generator(exported, exported[0].with_name("speller.hxp"), suppress_tokens=all_but(LETTERS))
