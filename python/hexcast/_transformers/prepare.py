"""Writes everything that compiling a pretrained model reads: its exports, its data and its attachments."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from hexcast._errors import Error, bad_argument
from hexcast._files import check_output
from hexcast._recordings import open_recording
from hexcast._transformers import calls, exporting, writing
from hexcast._transformers.attachments import save_attachments
from hexcast._transformers.classifier import is_classifier, prepare_classifier
from hexcast._transformers.loading import Pretrained, first_line, load, load_config
from hexcast._transformers.methods import cache_buffers, wrap
from hexcast._transformers.request import Request
from hexcast._transformers.settings import generation_settings

_DEFAULT_CHUNK = 64
# How many steps of `decode` follow each text. Each gives one position's logits, so the check needs more of them.
_CALIBRATED_STEPS, _CHECKED_STEPS = 4, 32
# With at least this many texts, the last is kept out of calibration, and the program is verified on it.
_FEWEST_TO_HOLD_OUT = 8


def _read_text(item: Any) -> str:
    if not isinstance(item, Path):
        return str(item)
    try:
        text = item.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError("it holds NUL bytes, as UTF-16 does")
        return text
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot read {item} as UTF-8 text: {error}", "bad_file") from error


def _tokenize(pretrained: Pretrained, items: Any) -> list[list[int]]:
    """An encoder reads each line of a file by itself. A decoder reads a file as one text."""
    texts = []
    for item in items:
        text = _read_text(item)
        texts += text.splitlines() if pretrained.has_encoder and isinstance(item, Path) else [text]
    tokens = [pretrained.tokenizer.encode(text, verbose=False) for text in texts if text.strip()]
    if not tokens:
        raise bad_argument("the texts to calibrate or verify on are empty")
    return tokens


def _read_recording(path: str | Path, features: Any) -> Iterator[dict[str, Any]]:
    read = open_recording(path, features.sampling_rate)
    while len(window := read(features.n_samples)):
        yield calls.speech_source(torch.from_numpy(window), features.n_samples)


def _split_samples(request: Request, convert: Any, make_up: Any) -> tuple[list[Any], list[Any]]:
    """The samples to calibrate on and those to verify on. `make_up(calibrates)` stands in for the user's."""
    calibration = convert(request.calibration) if request.calibration else []
    if request.is_quantized and not calibration:
        calibration = make_up(True)
    if request.input:
        return calibration, convert(request.input)
    if len(calibration) >= _FEWEST_TO_HOLD_OUT:
        return calibration[:-1], calibration[-1:]
    return calibration, calibration[:1] or make_up(False)


def _prepare_decoder(request: Request, pretrained: Pretrained, wrapper: Any, folder: Path) -> dict[str, Any]:
    context = pretrained.context
    chunk = min(max(request.chunk or _DEFAULT_CHUNK, 2), context // 2)
    exporting.check_wrapper(wrapper, None)

    def make_up(calibrates: bool) -> list[list[int]]:
        return (
            writing.write_texts(pretrained, wrapper)
            if calibrates
            else _tokenize(pretrained, [" ".join(writing.SENTENCES)])
        )

    calibration, inputs = _split_samples(request, lambda items: _tokenize(pretrained, items), make_up)
    checked_length = 2 * chunk + _CHECKED_STEPS
    if not request.input and 0 < len(calibration) < _FEWEST_TO_HOLD_OUT and len(calibration[-1]) >= 4 * checked_length:
        calibration[-1], inputs = calibration[-1][:-checked_length], [calibration[-1][-checked_length:]]
    if not request.input:
        inputs = [inputs[0][:checked_length]]
    checked = calls.decoder_calls(inputs, context, chunk, _CHECKED_STEPS)
    return {
        "model": exporting.export_decoder(wrapper, calls.first_call(checked["prefill"][0]), folder),
        "shape": {"prefill": {"input_ids": (1, chunk)}, "decode": {"input_ids": (1, 1)}},
        "calibration": calibration and calls.decoder_calls(calibration, context, chunk, _CALIBRATED_STEPS),
        "input": checked,
        "logits": ["prefill:output_0", "decode:output_0"],
    }


def _prepare_encoder_decoder(
    request: Request, pretrained: Pretrained, wrapper: Any, settings: dict[str, Any], folder: Path
) -> dict[str, Any]:
    features = pretrained.features

    def convert(items: Any) -> list[Any]:
        if not features:
            return [calls.text_source(tokens, pretrained.context) for tokens in _tokenize(pretrained, items)]
        return [source for item in items for source in _read_recording(item, features)]

    def make_up(calibrates: bool) -> list[Any]:
        if not features:
            return convert(writing.SENTENCES if calibrates else writing.SENTENCES[:1])
        if calibrates:
            raise bad_argument("quantizing a speech model needs real speech: give a few recordings as calibration")
        return [calls.speech_source(calls.made_up_recording(features.sampling_rate), features.n_samples)]

    def calls_of(sources: list[Any]) -> calls.Calls:
        answers = [writing.answer(wrapper, source, settings) for source in sources]
        return {
            "encode": [{name: tensor[None] for name, tensor in source.items()} for source in sources],
            "decode": [calls.steps(tokens, 0, len(tokens), 1) for tokens in answers],
        }

    calibration, inputs = _split_samples(request, convert, make_up)
    if not inputs:
        raise bad_argument("the recordings to verify on are empty")
    exporting.check_wrapper(wrapper, inputs[0])
    data: dict[str, Any] = {"calibration": calibration and calls_of(calibration), "input": calls_of(inputs)}
    for buffer in cache_buffers(wrapper):
        buffer.zero_()
    examples = {method: calls.first_call(sequences[0]) for method, sequences in data["input"].items()}
    return data | {"model": exporting.export_encoder_decoder(wrapper, examples, folder), "logits": ["decode:output_0"]}


@contextmanager
def _explaining_failures(pretrained: Pretrained) -> Iterator[None]:
    try:
        yield
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:  # running and tracing a model can raise anything
        cause = f"{type(error).__name__}: {first_line(error)}"
        model_type = pretrained.model.config.model_type
        message = f"a {model_type} model cannot be exported with a KV cache of fixed length ({cause})"
        raise Error(message, "unsupported") from error


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _files_of(source: str) -> list[Path]:
    """The model's files, if they are in a folder of the user's."""
    return [path for path in Path(source).glob("*") if path.is_file() and path.suffix not in (".hxp", ".debug")]


def _keep_private(exports: list[Path], source: str) -> None:
    """A program is no more readable than its exports, so those must be no more readable than the model's weights."""
    weights = [path for path in _files_of(source) if path.suffix in (".safetensors", ".bin")]
    if any(not path.stat().st_mode & stat.S_IROTH for path in weights):
        for export in exports:
            export.chmod(stat.S_IRUSR | stat.S_IWUSR)


def _prepare_generator(request: Request, config: Any, folder: Path) -> dict[str, Any]:
    pretrained = load(config, request.source, request.revision, request.context)
    settings = generation_settings(pretrained)
    attached = save_attachments(pretrained.tokenizer, settings, folder)
    with torch.no_grad(), _using_threads(request.threads), _explaining_failures(pretrained):
        wrapper = wrap(pretrained)
        if pretrained.has_encoder:
            arguments = _prepare_encoder_decoder(request, pretrained, wrapper, settings, folder)
        else:
            arguments = _prepare_decoder(request, pretrained, wrapper, folder)
    for name in ("calibration", "input"):
        arguments[name] = calls.save_calls(arguments[name], folder / name) if arguments[name] else None
    return arguments | {"attach": attached}


def prepare(request: Request, folder: Path) -> dict[str, Any]:
    """Writes the files into `folder`, and returns the arguments of `hexcast.compile` that name them."""
    if request.output:
        given = [item for item in request.calibration + request.input if isinstance(item, Path)]
        check_output(request.output, _files_of(request.source) + given)
    config = load_config(request.source, request.revision)
    if is_classifier(config):
        if request.context or request.chunk:
            raise bad_argument(
                f"--context and --chunk are for a model that writes text, and {request.source} classifies images"
            )
        arguments = prepare_classifier(request, folder)
    elif request.batch or request.classes or request.train or request.weights:
        raise bad_argument(
            f"--batch, --classes, --train and --weights are for an image classifier, which {request.source} is not"
        )
    else:
        arguments = _prepare_generator(request, config, folder)
    _keep_private(list(folder.glob("*.pt2")), request.source)
    return arguments
