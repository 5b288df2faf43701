"""Samples from Python, for calibrating, verifying and comparing.

The library reads its samples many times and in any order, which an iterator does not allow. So batches are written to
temporary files. That also keeps memory small, and applies the command's rules for batching and conversion."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from hexcast._errors import InputError, bad_argument
from hexcast._files import Scratch, is_path, write_tensors
from hexcast._options import listed
from hexcast._tensors import is_tensor
from hexcast._trees import Parameters

# A path, a batch, any iterable of batches, or a mapping from methods' names to those.
Data = Any


def as_batches(data: Data, most_items: int) -> Iterable[Any]:
    """Wraps a single batch in a list: a tensor, a mapping, or a tuple of up to `most_items` that holds a tensor."""
    is_arguments = isinstance(data, tuple) and len(data) <= most_items and any(map(is_tensor, data))
    if is_arguments or is_tensor(data) or isinstance(data, Mapping):
        return [data]
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise bad_argument(f"data is a batch or an iterable of batches, not {type(data).__name__}")
    return cast("Iterable[Any]", data)


def _is_paths(data: Data) -> bool:
    return is_path(data) or (isinstance(data, tuple | list) and bool(data) and all(map(is_path, data)))


def paths_in(options: list[Any]) -> list[Any]:
    """Collects the paths in keywords' values. Each value may be a path, a list of paths, or a dict of either."""
    parts = [part for value in options for part in (value.values() if isinstance(value, Mapping) else [value])]
    return [path for part in parts if _is_paths(part) for path in listed(part)]


def target_in(rest: Any, key: str) -> Any:
    """The target in what is left of a batch after its inputs."""
    if not (key in rest if isinstance(rest, Mapping) else rest):
        raise InputError(f"there is no target: yield it after the inputs, or under the key {key!r}")
    return rest[key] if isinstance(rest, Mapping) else rest[0]


def _write_batches(data: Data, keyword: str, parameters: Parameters, scratch: Scratch, has_target: bool) -> str:
    folder, count = scratch.new(keyword), 0
    folder.mkdir()
    for count, batch in enumerate(as_batches(data, len(parameters) + has_target), 1):
        try:
            inputs, rest = parameters.bind_batch(batch)
            if not inputs:
                raise InputError(f"it holds none of the arguments {parameters}. Yield tuples, or dicts by those names")
            if has_target:
                inputs["target"] = target_in(rest, "target")
            write_tensors(folder / f"batch-{count - 1:07}.safetensors", inputs)
        except InputError as error:
            raise InputError(f"{keyword}, batch {count - 1}: {error}") from None
    if not count:
        raise InputError(f"{keyword} yields no batches. A generator can be used only once")
    return str(folder)


def data_paths(
    data: Data,
    keyword: str,
    methods: Iterable[str],
    parameters_of: Callable[[str | None], Parameters],
    scratch: Scratch,
    has_target: bool = False,
) -> list[str]:
    """Writes any in-memory data to `scratch`, and returns the data as "[METHOD=]PATH" strings.

    `parameters_of(method)` gives a method's parameters, and is called with None for data that names no method."""

    def paths_for(method: str | None, part: Data) -> list[str]:
        paths = (
            listed(part)
            if _is_paths(part)
            else [_write_batches(part, keyword, parameters_of(method), scratch, has_target)]
        )
        return [f"{method}={path}" if method else path for path in paths]

    if data is None:
        return []
    if isinstance(data, Mapping) and (set(data) <= set(methods) or all(map(_is_paths, data.values()))):
        return [path for method, part in data.items() for path in paths_for(method, part)]
    return paths_for(None, data)
