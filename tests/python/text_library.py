"""include/hexcast/tokenizer.h through ctypes, seeded hostile strings, and the comparison with `tokenizers`."""

# ruff: noqa: RUF001
import ctypes
import random
import weakref
from ctypes import POINTER, Structure, byref, c_bool, c_char, c_char_p, c_int, c_int32, c_size_t, c_void_p

from harness import BUILD

lib = ctypes.CDLL(str(BUILD / "libhexcast-text.so"))
lib.hx_status_name.restype = c_char_p
ROLES = ["system", "user", "assistant"]
REAL_MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "openai/whisper-tiny",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-uncased",
]


class Piece(Structure):
    _fields_ = (("text", c_char_p), ("bytes", c_size_t), ("is_trusted", c_bool))


class Message(Structure):
    _fields_ = (("role", c_int), ("text", c_char_p), ("bytes", c_size_t))


class Tokens(Structure):
    _fields_ = (("ids", POINTER(c_int32)), ("count", c_size_t))


class Error(Structure):
    _fields_ = (("code", c_int), ("message", c_char * 8192))


class RefusedError(Exception):
    """Its text is the status's name, and then the message."""


def call(function, *arguments):
    error = Error()
    if status := function(*arguments, byref(error)):
        raise RefusedError(f"{lib.hx_status_name(status).decode()}: {error.message.decode(errors='replace')}")


def as_bytes(text):
    return text.encode() if isinstance(text, str) else text


class Handle:
    def __init__(self, kind, json):
        self.handle, data = c_void_p(), as_bytes(json)
        call(getattr(lib, f"hx_{kind}_create"), data, c_size_t(len(data)), None, byref(self.handle))
        weakref.finalize(self, getattr(lib, f"hx_{kind}_destroy"), self.handle)


class ChatTemplate(Handle):
    def __init__(self, description):
        super().__init__("chat_template", description)


class Tokenizer(Handle):
    def __init__(self, json):
        super().__init__("tokenizer", json)

    def _ids_from(self, function, *arguments):
        tokens = Tokens()
        call(function, self.handle, *arguments, byref(tokens))
        ids = tokens.ids[: tokens.count]
        lib.hx_tokens_release(self.handle, byref(tokens))
        return ids

    def encode_pieces(self, pieces, add_special_tokens=False):
        """Each piece is a text, and whether it is trusted."""
        pieces = [Piece(as_bytes(text), len(as_bytes(text)), is_trusted) for text, is_trusted in pieces]
        array = (Piece * len(pieces))(*pieces)
        return self._ids_from(lib.hx_tokenizer_encode, array, c_size_t(len(array)), c_bool(add_special_tokens))

    def encode(self, text, add_special_tokens=False):
        return self.encode_pieces([(text, True)], add_special_tokens)

    def encode_chat(self, template, conversation):
        texts = [as_bytes(message["content"]) for message in conversation]
        messages = [
            Message(ROLES.index(m["role"]), text, len(text)) for m, text in zip(conversation, texts, strict=True)
        ]
        array = (Message * len(messages))(*messages)
        return self._ids_from(lib.hx_tokenizer_encode_chat, template.handle, array, c_size_t(len(array)))

    def stream(self, ids, skip_special_tokens=False):
        """The text that each token gives, and then the rest. Half a character raises UnicodeDecodeError."""
        stream, text, size, texts = c_void_p(), c_void_p(), c_size_t(), []
        call(lib.hx_detokenizer_create, self.handle, c_bool(skip_special_tokens), byref(stream))
        for function, *arguments in [*((lib.hx_detokenizer_push, token) for token in ids), [lib.hx_detokenizer_finish]]:
            call(function, stream, *arguments, byref(text), byref(size))
            texts.append(ctypes.string_at(text, size.value).decode())
        lib.hx_detokenizer_destroy(stream)
        return texts


PROSE = (
    "The quick brown fox doesn't jump; it's 3.14159 times faster, I'LL say: they've 1234567 (or more) e-mails!",
    "def f(x):\r\n\treturn x**2 + y['a'] # https://example.org/a_b?c=1&d=%20 <0x41> ##ing ...... ----- aaaaaaa",
    "Être naïve à Zürich, İstanbul ǅ ſt Straße ΟΔΟΣ Привет мир مرحبا بالعالم שָׁלוֹם Tiếng Việt ①²½ ﬁ ＡＢ ｶﾞ",
    "你好，世界。 こんにちは 안녕하세요 नमस्ते क्षत्रिय สวัสดีครับ தமிழ் ሰላም ١٢٣ 𝐀𝐁 𠀋",
)
EMOJI = ["🙂", "👍🏽", "👨‍👩‍👧‍👦", "🇫🇷🇩🇪", "❤️", "1️⃣", "🏴‍☠️", "🫠", "🫨", "©️", "™"]
SPACES = [
    *" \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff\0\u2581",
    "  ",
    "\r\n",
    "\n\n",
]
BROKEN = [b"\x80", b"\xff", b"\xc3", b"\xc0\xaf", b"\xe2\x82", b"\xed\xa0\x80", b"\xf0\x9f\x99", b"\xf4\x90\x80\x80"]
# Latin, marks, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, jamo, symbols, kana, Han, Hangul, forms and emoji.
BLOCKS = [
    (0, 0x7F), (0x80, 0x2FF), (0x300, 0x36F), (0x370, 0x52F), (0x591, 0x5EA), (0x61E, 0x6FF), (0x900, 0x97F),
    (0xE01, 0xE5B), (0x1100, 0x11FF), (0x1E00, 0x27FF), (0x3000, 0x30FF), (0x4E00, 0x9FFF), (0xAC00, 0xD7A3),
    (0xFB00, 0xFFFF), (0x1F300, 0x1FAFF),
]  # fmt: skip
WORDS = " ".join(PROSE).split(" ")


def hostile_strings(count, extra=(), seed=0):
    """Bytes that mix words, emoji, random characters of many scripts, odd spaces, broken UTF-8, and `extra` texts."""
    rng = random.Random(seed)

    def characters():
        first, last = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, 6)))

    makers = [
        lambda: " " + rng.choice(WORDS),
        lambda: rng.choice(WORDS),
        lambda: rng.choice(PROSE)[rng.randrange(60) :][: rng.randrange(60)],
        lambda: rng.choice(EMOJI),
        lambda: rng.choice(SPACES) * rng.randint(1, 4),
        lambda: rng.choice(BROKEN),
        lambda: rng.choice(rng.choice(PROSE)) * rng.choice([2, 3, 5, 17, 120]),
        lambda: rng.choice([*extra, " "]),
        characters,
    ]
    return [b"".join(as_bytes(rng.choice(makers)()) for _ in range(rng.randrange(12))) for _ in range(count)]


def differences(reference, ours, count):
    """The strings that a `tokenizers.Tokenizer` encodes differently, and the ids that it decodes differently."""
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    rng, size, found = random.Random(1), reference.get_vocab_size(), []
    for index, data in enumerate(hostile_strings(count, added)):
        flag = index % 2 == 0
        ids = reference.encode(data.decode(errors="replace"), add_special_tokens=flag).ids
        if ours.encode(data, flag) != ids:
            found.append(data)
        if index % 3 == 0:  # a model may write any tokens
            ids = [rng.randrange(size + 2) if rng.random() < 0.3 else token for token in ids[:40]]
        if ids and "".join(ours.stream(ids, flag)) != reference.decode(ids, skip_special_tokens=flag):
            found.append(ids)
    return found


def conversations(rng, count):
    texts = [data.decode(errors="replace") for data in hostile_strings(200, ["<think>a</think>\n\n"], seed=9)]
    for _ in range(count):
        roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * rng.randrange(5) + ["user"]
        yield [{"role": role, "content": rng.choice(texts)} for role in roles]
