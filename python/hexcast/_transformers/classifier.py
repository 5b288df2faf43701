"""Exports an image classifier from transformers or timm, as it is or with a new head to be trained."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
import transformers

from hexcast import _export
from hexcast._errors import Error
from hexcast._files import write_tensors
from hexcast._transformers.loading import load_part
from hexcast._transformers.request import Request

_DEFAULT_BATCH = 16
_TIMM_PREFIX = "timm_model."  # of the names in transformers' wrapper


def is_classifier(config: Any) -> bool:
    return type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING


def _find_head(model: Any, class_count: int) -> tuple[str, Any]:
    """The last layer that scores the classes, and its name."""
    layers = [
        (name, layer) for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)
    ]
    return [(name.removeprefix(_TIMM_PREFIX), layer) for name, layer in layers if len(layer.weight) == class_count][-1]


def _names_in(weights: str | None) -> set[str]:
    if not weights:
        return set()
    if zipfile.is_zipfile(weights):
        with np.load(weights) as archive:
            return set(archive.files)
    try:
        with safetensors.safe_open(weights, "np") as file:
            return set(file.keys())
    except safetensors.SafetensorError as error:
        raise Error(f"{weights} is no safetensors file: {error}", "bad_file") from error


def _load_model(request: Request) -> tuple[Any, list[str], bool]:
    """The model, the pattern of its head's parameters unless it keeps its own head, and whether that head is untrained.

    A head comes from --weights if they have one. Otherwise it is new if --classes is given. Weights that only name the
    classes were trained under the model's own head, so it stays.
    """
    options = {"revision": request.revision, "dtype": torch.float32, "output_loading_info": True}
    if request.class_count:
        options |= {"num_labels": request.class_count, "ignore_mismatched_sizes": True}
    loader = transformers.AutoModelForImageClassification
    model, findings = load_part(loader, "weights", request.source, **options)
    supplied = _names_in(request.weights)
    name, head = _find_head(model, request.class_count) if request.class_count else ("", torch.nn.Identity())
    is_supplied = f"{name}.weight" in supplied
    is_new = bool(request.classes) and not is_supplied
    if is_new:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            head.reset_parameters()
        supplied |= {f"{name}.{parameter}" for parameter, _ in head.named_parameters()}
    made_up = [*findings["missing_keys"], *(entry[0] for entry in findings["mismatched_keys"])]
    if lacking := sorted({key.removeprefix(_TIMM_PREFIX) for key in made_up} - supplied):
        advice = "" if request.classes else ". For a new head, name the classes with --classes"
        raise Error(f"{request.source} lacks weights that classifying needs, such as {lacking[0]}{advice}", "bad_model")
    return model, [f"{name}.*"] if is_new or is_supplied else [], is_new


def _save_class_names(config: Any, folder: Path) -> Path | None:
    names = [" ".join(str(config.id2label[index]).split()) or str(index) for index in range(config.num_labels)]
    if names[0] == "LABEL_0":  # transformers' stand-in
        return None
    path = folder / "classes.txt"
    path.write_text("\n".join(names), "utf-8")
    return path


def prepare_classifier(request: Request, folder: Path) -> dict[str, Any]:
    """Writes the export into `folder`, and returns the arguments of `hexcast.compile` for it."""
    from hexcast._transformers.preprocessing import image_options, make_picture, process  # these need Pillow

    processor = load_part(transformers.AutoImageProcessor, "image processor", request.source, revision=request.revision)
    arguments = image_options(processor, request.source)
    arguments |= {"calibration": request.calibration or None, "input": request.input or None}
    model, head_pattern, has_new_head = _load_model(request)
    arguments["classes"] = request.classes if request.class_count else _save_class_names(model.config, folder)

    # timm's own module has the parameters' names that timm's users know.
    module, name = (model.timm_model, "x") if hasattr(model, "timm_model") else (model, "pixel_values")
    trains = bool(request.train or has_new_head)
    batch = request.batch or (_DEFAULT_BATCH if trains else 1)
    pictures = torch.cat([process(processor, make_picture(320, 240, seed)) for seed in range(batch)])
    dynamic_shapes = None
    if trains:
        arguments |= {"train": request.train + head_pattern, "loss": "cross-entropy"}
    if trains and batch > 1:
        arguments["shape"] = {"train": {name: tuple(pictures.shape)}, "forward": {name: (1, *pictures.shape[1:])}}
        if not request.input:  # the sample in the export fits only `train`
            write_tensors(folder / "sample.safetensors", {name: pictures[:1]})
            arguments["input"] = {"forward": folder / "sample.safetensors"}
        dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
    _export.save(_export.export(module.train(trains), (pictures,), {}, dynamic_shapes), folder / "classifier.pt2")
    return arguments | {"model": folder / "classifier.pt2"}
