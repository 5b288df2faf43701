"""Hands keywords to the library as a JSON config. The library's table of options checks, converts and merges them."""

import ctypes
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hexcast import _c
from hexcast._c import lib
from hexcast._calls import HOST, Owned, each, invoke
from hexcast._errors import bad_argument
from hexcast._files import StrPath, is_path

# What a flag that may be repeated takes: one value, several, or a mapping that stands for each KEY=VALUE.
Repeated = str | float | os.PathLike[str] | Iterable[Any] | Mapping[Any, Any]

_PATH_MAX = 4096


def c_text(name: str, value: Any) -> bytes:
    """Encodes a string or a path for C. `name` says what the value is, for the error message."""
    encoded = os.fsencode(value) if is_path(value) else b""
    if not encoded or b"\0" in encoded:
        raise bad_argument(f"{name} takes a string that is not empty, not {value!r}")
    return encoded


def _is_single(value: Any) -> bool:
    return is_path(value) or not isinstance(value, Iterable) or callable(value)  # torch's ops can be iterated


def listed(value: Any) -> list[str]:
    """The values of a repeated flag as strings: {"head": "w8a16"} gives ["head=w8a16"]."""
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, items in value.items() for item in listed(items)]
    items = [] if value is None else [value] if _is_single(value) else value
    return [os.fspath(item) if is_path(item) else str(item) for item in items]


def c_strings(name: str, value: Repeated | None) -> Any:
    return _c.string_list([c_text(name, item) for item in listed(value)])


def listed_shapes(value: Any, method: str = "") -> list[str]:
    """From {"x": (1, 3)}, {"x": [(1, 3), (8, 3)]} or {"prefill": {"x": (1, 3)}}."""
    if not isinstance(value, Mapping):
        return listed(value)
    spelled = []
    for key, shape in value.items():
        if isinstance(shape, Mapping):
            spelled += listed_shapes(shape, f"{key}:")
            continue
        is_several = isinstance(shape, tuple | list) and all(isinstance(item, Iterable) for item in shape)
        spelled += [f"{method}{key}={'x'.join(listed(one))}" for one in (shape if is_several else [shape])]
    return spelled


def qnn_folder(given: StrPath | None) -> str | None:
    """The folder that was given, or else that of the onnxruntime-qnn wheel, looked for first along sys.path."""
    if given is not None:
        return str(Path(os.fsdecode(c_text("qnn", given))).absolute())
    found = ctypes.create_string_buffer(_PATH_MAX)
    folders = c_strings("sys.path", [Path(folder).absolute() for folder in sys.path])
    return os.fsdecode(found.value) if lib.hx_find_qnn_wheel(folders, found, len(found)) else None


def _json_value(name: str, value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, bool):
        return value
    texts = [os.fsdecode(c_text(name, text)) for text in listed(value)]
    return texts[0] if _is_single(value) else texts


class Config:
    """The options of one command, as an hx_config. The first of `layers` that gives an option wins; None gives none."""

    def __init__(self, command: str, operands: Iterable[Any], *layers: Mapping[str, Any]) -> None:
        self.layers = [{name: _json_value(name, value) for name, value in layer.items()} for layer in layers]
        texts = c_strings("config", [json.dumps(layer, ensure_ascii=False) for layer in self.layers])
        paths, value = c_strings("the path", operands), ctypes.c_char_p()
        self._handle = Owned(_c.hx_config, lib.hx_config_destroy, needs=paths)
        self.pointer = self._handle.pointer
        invoke(lib.hx_config_create, HOST, command.encode(), paths, texts, self.pointer)
        names = each(lambda *at: lib.hx_config_option(*at, value), self.pointer)
        self.options = [(name.decode(), os.fsdecode(value.value or b"")) for name in names]

    def values(self, flag: str) -> list[str]:
        return [value for name, value in self.options if name == flag]

    def value(self, name: str) -> str | None:
        return next(iter(self.values(name)), None)

    def count(self, name: str) -> int:
        """The value of an option that takes a whole number, or 0 if it was not given."""
        return int(float(self.value(name) or 0))

    def is_on(self, name: str) -> bool:
        return (self.value(name) or "").lower() in ("true", "1")
