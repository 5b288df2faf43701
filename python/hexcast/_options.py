"""Keywords, which are the command's flags, as members of the library's option structs."""

import ctypes
import importlib.util
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any

from hexcast import _c
from hexcast._errors import bad_argument, suggestion
from hexcast._files import StrPath, is_path

# What a flag that may be repeated takes: one value, several, or a mapping that stands for each KEY=VALUE.
Repeated = str | float | os.PathLike[str] | Iterable[Any] | Mapping[Any, Any]
# Checks a keyword's value, and converts it. It raises ValueError with what it would have taken.
Converter = Callable[[Any], Any]

_INT_MAX = 2**31 - 1


def text(value: Any) -> bytes:
    encoded = os.fsencode(value) if is_path(value) else b""
    if not encoded or b"\0" in encoded:
        raise ValueError("a string that is not empty")
    return encoded


def switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return math.nan


def positive(value: Any) -> float:
    if not 0 < _number(value) < math.inf:
        raise ValueError("a positive number")
    return float(value)


def count(value: Any) -> int:
    number = _number(value)
    if not (1 <= number <= _INT_MAX and number.is_integer()):
        raise ValueError("a positive whole number")
    return int(number)


def also(special: object, meaning: int, converter: Converter) -> Converter:
    """A converter that takes one more value."""

    def convert(value: Any) -> Any:
        try:
            return meaning if value == special else converter(value)
        except ValueError as wanted:
            raise ValueError(f"{wanted}, or {special!r}") from None

    return convert


def choice(members: Iterable[IntEnum]) -> Converter:
    by_name = {member.name.lower().replace("_", "-"): member.value for member in members}

    def convert(value: Any) -> int:
        name = str(value).lower().replace("_", "-")
        if name not in by_name:
            raise ValueError(" or ".join(map(repr, by_name)))
        return by_name[name]

    return convert


def _spelled(value: Any) -> str:
    return os.fspath(value) if is_path(value) else str(value)


def listed(value: Repeated | None) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, items in value.items() for item in listed(items)]
    if value is None:
        return []
    is_one = is_path(value) or not isinstance(value, Iterable) or callable(value)  # torch's ops can be iterated
    return [_spelled(item) for item in ([value] if is_one else value)]  # type: ignore[union-attr]


def strings(value: Repeated | None) -> Any:
    return _c.string_list([text(item) for item in listed(value)])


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


def checked(name: str, value: Any, converter: Converter) -> Any:
    try:
        return converter(value)
    except ValueError as wanted:
        raise bad_argument(f"{name} takes {wanted}, not {value!r}") from None


def members(keywords: Mapping[str, Any], table: Mapping[str, tuple[str, Converter]]) -> dict[str, Any]:
    """`table` gives each keyword's member and converter. None means not given."""
    return {
        member: checked(name, keywords[name], converter)
        for name, (member, converter) in table.items()
        if keywords.get(name) is not None
    }


def channels(value: Any) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    numbers = [_number(item) for item in (re.split(r"[, ]+", value) if isinstance(value, str) else listed(value))]
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ValueError("one number or three")
    return numbers


def image_options(keywords: Mapping[str, Any]) -> Any:
    table = {
        "resize": count,
        "crop": count,
        "mean": channels,
        "std": channels,
        "fill": also(0, -1, count),
        "fit": choice(_c.HX_FIT),
        "channel_order": choice(_c.HX_CHANNELS),
    }
    given = members(keywords, {name: (name, converter) for name, converter in table.items()})
    if "mean" in given or "std" in given:
        mean, std = given.get("mean", [math.nan]), given.get("std", [math.nan])  # NaN means not given
        given |= {"channel_count": max(len(mean), len(std)), "mean": (*mean * 3,)[:3], "std": (*std * 3,)[:3]}
    return ctypes.pointer(_c.sized(_c.hx_image_options, **given))


def qnn_folder(given: StrPath | None) -> bytes | None:
    """The library's own search knows nothing of sys.path, so the wheel that this Python would import is named to it."""
    if given is not None:
        return os.fsencode(Path(os.fsdecode(checked("qnn", given, text))).absolute())
    spec = None if os.environ.get("QNN_SDK_ROOT") else importlib.util.find_spec("onnxruntime_qnn")
    folders = (spec and spec.submodule_search_locations) or ()
    return next((os.fsencode(folder) for folder in folders if Path(folder, "libQnnHtp.so").exists()), None)


def with_config(keywords: dict[str, Any], config: StrPath | Mapping[str, Any] | None) -> dict[str, Any]:
    """Fills in the keywords that were not given from a config, as --config does."""
    settings: Any = config or {}
    if isinstance(config, str | os.PathLike):
        try:
            settings = json.loads(Path(config).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise bad_argument(f"cannot read the config {config}: {error}") from None
    if not isinstance(settings, Mapping):
        raise bad_argument('a config is one JSON object, such as {"threads": 2}')
    merged = dict(keywords)
    for key, value in settings.items():
        name = key.lstrip("-").lower().replace("-", "_")
        if name not in keywords and name != "json":
            raise bad_argument(f"the config has no option called {key!r}{suggestion(name, keywords)}")
        if keywords.get(name, False) is None:
            merged[name] = value
    return merged
