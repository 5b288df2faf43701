"""Generating text with a program that `from_pretrained` made."""

import ctypes
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from hexcast import _c
from hexcast._c import lib
from hexcast._calls import Owned, callback
from hexcast._errors import Error, bad_argument, suggestion
from hexcast._options import Config
from hexcast._recordings import open_recording
from hexcast._session import Session

# A text, or a conversation as transformers takes it: [{"role": "user", "content": "Hello"}].
Prompt = str | Sequence[Mapping[str, str]]
OnText = Callable[[str], object]

_OPTIONS = {
    "max_tokens",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "seed",
    "language",
    "translate",
}


@dataclass(frozen=True)
class Generation:
    """What `hexcast generate --json` prints. As a string, it is its text."""

    text: str
    tokens: list[int]
    prompt_tokens: list[int]
    stop_reason: str  # "end", "max_tokens", "context_full" or "cancelled"
    language: str | None
    dropped_messages: int
    prefilled: int
    decoded: int
    prefill_ms: float
    decode_ms: float

    @property
    def prefill_tokens_per_second(self) -> float:
        return 1000 * self.prefilled / self.prefill_ms if self.prefill_ms else 0.0

    @property
    def decode_tokens_per_second(self) -> float:
        return 1000 * self.decoded / self.decode_ms if self.decode_ms else 0.0

    def __str__(self) -> str:
        return self.text


def _generation_of(result: Any) -> Generation:
    return Generation(
        text=_c.decode(result.text[: result.text_bytes]),
        tokens=result.tokens[: result.token_count],
        prompt_tokens=result.prompt_tokens[: result.prompt_token_count],
        stop_reason=_c.decode(lib.hx_stop_name(result.stop)),
        language=_c.decode(result.language) or None,
        **{name: getattr(result, name) for name in ("dropped_messages", "prefilled", "decoded")},
        **{name: getattr(result, name) for name in ("prefill_ms", "decode_ms")},
    )


def _encoded(text: Any) -> tuple[bytes, int]:
    if not isinstance(text, str):
        raise bad_argument(f"a prompt or a message is a string, not {type(text).__name__}")
    data = text.encode(errors="surrogatepass")
    return data, len(data)


def _message(message: Any) -> Any:
    role = str(message.get("role")).upper() if isinstance(message, Mapping) else ""
    if role not in _c.HX_CHAT.__members__:
        raise bad_argument(f"a message is a dict with a role (system, user or assistant) and content, not {message!r}")
    return _c.hx_chat_message(_c.HX_CHAT[role], *_encoded(message.get("content")))


def _transcription(source: Any, rate: int) -> tuple[Any, ...]:
    if not rate:
        raise bad_argument("this model reads text, and not speech: give it a prompt")
    read = open_recording(source, rate)

    def fill(samples: Any, capacity: int, count: Any, _error: Any) -> int:
        block = read(capacity)
        np.ctypeslib.as_array(samples, (capacity,))[: len(block)] = block
        count[0] = len(block)
        return _c.HX_OK

    return lib.hx_transcribe, callback(_c.read_samples_fn, fill, _c.HX_CANCELLED), None


def _request(prompt: Prompt | None, source: Any, chat: bool, system: str | None, rate: int) -> tuple[Any, ...]:
    """The function to call, and its two arguments that follow the generator."""
    if (prompt is None) == (source is None):
        raise bad_argument("generate takes either a prompt, or a recording as input=")
    if prompt is None:
        return _transcription(source, rate)
    is_conversation = isinstance(prompt, list | tuple)
    if not (is_conversation or chat):
        if system is not None:
            raise bad_argument("system= goes with chat=True")
        return lib.hx_generate, *_encoded(prompt)
    messages: list[Any] = [] if system is None else [{"role": "system", "content": system}]
    messages += prompt if is_conversation else [{"role": "user", "content": prompt}]
    return lib.hx_generate_chat, (_c.hx_chat_message * len(messages))(*map(_message, messages)), len(messages)


def _generator_of(session: Session) -> Any:
    """The session's hx_generator, whose cache is emptied if anything else has used the session since."""
    if not session.generator:
        generator = Owned(_c.hx_generator, lib.hx_generator_destroy, needs=session.handle)
        session.invoke(lib.hx_generator_create, session.handle.pointer, generator.pointer)
        session.generator = generator
    elif not session.last_call_generated:
        session.invoke(lambda _error: lib.hx_generator_reset(session.generator.pointer) or _c.HX_OK)
    return session.generator.pointer


def generate(
    session: Session,
    prompt: Prompt | None,
    source: Any,
    chat: bool,
    system: str | None,
    on_text: OnText | None,
    flags: Mapping[str, Any],
) -> Generation:
    for name in flags.keys() - _OPTIONS:
        raise bad_argument(f"generate has no option {name!r}{suggestion(name, _OPTIONS)}")
    config = Config("generate", [], flags)
    options = _c.hx_generate_options.from_buffer_copy(lib.hx_config_generate_options(config.pointer).contents)
    if on_text:
        pass_on = on_text
        options.on_text = callback(_c.text_fn, lambda text, size: pass_on(_c.decode(text[:size])) is not False, False)
    result = ctypes.POINTER(_c.hx_generation)()
    with session.lock:
        generator = _generator_of(session)
        function, *arguments = _request(prompt, source, chat, system, lib.hx_generator_sample_rate(generator))
        try:
            session.invoke(function, generator, *arguments, options, result, calls_back=True)
        except Error as error:
            if error.code != "cancelled":
                raise
        session.last_call_generated = True
        return _generation_of(result.contents)


def stream(generate_with: Callable[[OnText], Generation]) -> Iterator[str]:
    """Runs a generation on another thread, and yields its text as it comes. Closing the iterator cancels it."""
    pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    is_closed = threading.Event()

    def put(text: str) -> bool:
        pieces.put(text)
        return not is_closed.is_set()

    with ThreadPoolExecutor(1) as thread:
        try:
            future = thread.submit(generate_with, put)
            future.add_done_callback(lambda _future: pieces.put(None))
            yield from filter(None, iter(pieces.get, None))
            future.result()
        finally:
            is_closed.set()
