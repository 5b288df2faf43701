"""`hexcast from-pretrained` as a function, and the Python half of that command."""

import ctypes
import gc
import json
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hexcast._c import lib
from hexcast._calls import Progress, invoke
from hexcast._compile import compile
from hexcast._errors import Error, HexcastWarning, bad_argument
from hexcast._files import Scratch, StrPath, is_path
from hexcast._options import Config, listed, listed_shapes
from hexcast._program import Program

_OWN_FLAGS = ("context", "chunk", "revision", "batch", "classes", "train", "calib", "input", "config")
_FLOAT_PRECISIONS = ("", "fp32", "fp16")


def _samples(keyword: str, value: Any) -> list[Any]:
    """Gives each file as a Path, and each text as a str. One string alone is always a path."""
    items = [] if value is None else [value] if is_path(value) else list(value)
    if not all(map(is_path, items)):
        raise bad_argument(f"{keyword} takes the path of a file, or a list of texts or of paths")
    if value is not None and not items:
        raise bad_argument(f"{keyword} is empty")
    others = [item for item in items if not os.path.isfile(item)]  # noqa: PTH113 (a text is no valid Path)
    if 0 < len(others) < len(items):
        raise bad_argument(f"{keyword} has both files and {others[0]!r}, which is not a file")
    are_files = is_path(value) or not others
    return [Path(item) if are_files or not isinstance(item, str) else item for item in items]


def _other_flags(parsed: Config) -> dict[str, Any]:
    flags = {name: parsed.values(name) for name, _ in parsed.options if name not in _OWN_FLAGS}
    return {name: values[0] if len(values) == 1 else values for name, values in flags.items()}


def from_pretrained(
    name_or_folder: StrPath,
    output: StrPath | None = None,
    *,
    context: int | None = None,
    chunk: int | None = None,
    revision: str | None = None,
    batch: int | None = None,
    calibration: Any = None,
    input: Any = None,
    config: Mapping[str, Any] | StrPath | None = None,
    progress: Progress | None = None,
    **compile_options: Any,
) -> Program:
    """Compiles a Hugging Face decoder, encoder-decoder or Whisper into a program whose `generate` writes text.
    It also takes an image classifier, which gets a new head to train if `classes` is given.

    `context` is the most tokens of prompt and reply together. `calibration` and `input`, which the program is checked
    on, take a list of texts, or the paths of text files or recordings. Without `calibration`, a quantized model is
    calibrated on texts that it writes itself. The other keywords, and the errors, are those of `compile`.
    """
    keywords = {"output": output, "context": context, "chunk": chunk, "revision": revision, "batch": batch}
    keywords |= compile_options
    parsed = Config("from-pretrained", [], keywords, config if isinstance(config, Mapping) else {"config": config})
    samples = {
        "calibration": _samples("calibration", calibration) or list(map(Path, parsed.values("calib"))),
        "input": _samples("input", input) or list(map(Path, parsed.values("input"))),
    }
    class_count = ctypes.c_size_t()
    invoke(lib.hx_config_class_count, parsed.pointer, class_count)
    from hexcast._transformers.prepare import Request, prepare

    request = Request(
        source=os.fspath(name_or_folder),
        output=parsed.value("output"),
        revision=parsed.value("revision"),
        context=parsed.count("context"),
        chunk=parsed.count("chunk"),
        threads=parsed.count("threads"),
        is_quantized=(parsed.value("precision") or "").lower() not in _FLOAT_PRECISIONS or bool(parsed.values("pin")),
        batch=parsed.count("batch"),
        classes=parsed.value("classes"),
        class_count=class_count.value,
        train=parsed.values("train"),
        weights=parsed.value("weights"),
        **samples,
    )
    scratch = Scratch()
    if progress:
        progress("loading and exporting the model", 0, 0)
    arguments = prepare(request, scratch.path)
    gc.collect()  # frees the model, which its export refers to in cycles
    try:
        program = compile(**arguments, config=_other_flags(parsed), progress=progress)
    except Error as error:
        _keep_exports(getattr(error, "program", None), scratch)
        raise
    _keep_exports(program, scratch)
    return program


def _keep_exports(program: Program | None, scratch: Scratch) -> None:
    """`compare` reads the exports again, so they last as long as the program."""
    if program and program._sources:
        program._sources.exports = scratch


def _prepare_for_command(members: dict[str, Any], folder: Path) -> dict[str, Any]:
    try:
        from hexcast._transformers.prepare import Request, prepare

        files: dict[str, Any] = {name: list(map(Path, members[name])) for name in ("calibration", "input")}
        arguments = prepare(Request(**members | files), folder)
    except Error as error:
        return {"error": {"code": error.code, "message": str(error)}}
    models = listed(arguments.pop("model"))
    arguments |= {"calib": arguments.pop("calibration"), "shape": listed_shapes(arguments.get("shape"))}
    return {"models": models, "options": Config("compile", [], arguments).layers[0]}


def main() -> None:
    """src/tools/cli/host/pretrained.c runs this, with a folder as the argument and a Request as JSON on standard input.
    It leaves the files to compile in the folder, with a result.json that has their paths and options, or an error."""
    folder = Path(sys.argv[1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HexcastWarning)
        result = _prepare_for_command(json.load(sys.stdin.buffer), folder)
    result["warnings"] = [str(warning.message) for warning in caught if warning.category is HexcastWarning]
    (folder / "result.json").write_text(json.dumps(result, ensure_ascii=False), "utf-8", "surrogateescape")
