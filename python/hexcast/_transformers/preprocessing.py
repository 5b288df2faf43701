"""Finds the image options that do what a model's image processor does, by trying the processor on a picture.

Processors describe their steps in many ways, and some have steps that they do not describe.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from hexcast._errors import Error

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
# Libraries round a scaled picture differently. This is the mean difference allowed, in levels of 0 to 255.
_TOLERANCE = 0.5


def make_picture(width: int, height: int, seed: int = 0) -> Image.Image:
    """Coloured blotches, with detail enough to tell one filter from another."""
    noise = np.random.default_rng(seed).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BILINEAR)


def process(processor: Any, picture: Image.Image) -> Any:
    return processor(picture, return_tensors="pt")["pixel_values"].float()


def _fits(picture: Image.Image, width: int, height: int, resample: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each way to fit a picture that is wider than it is high, with its result."""
    yield {"fit": "stretch"}, picture.resize((width, height), resample)
    for side in range(height, height * 3 // 2):
        scaled = picture.resize((side * picture.width // picture.height, side), resample)
        left, top = round((scaled.width - width) / 2), round((side - height) / 2)
        yield {"fit": "crop", "resize": side}, scaled.crop((left, top, left + width, top + height))


def image_options(processor: Any, source: str) -> dict[str, Any]:
    """The keywords of `hexcast.compile` that prepare images as the processor does."""
    black, white = (process(processor, Image.new("RGB", (64, 64), shade))[0].numpy() for shade in ("black", "white"))
    height, width = black.shape[1:]
    picture = make_picture(2 * width + 21, 3 * height // 2)
    wanted = process(processor, picture)[0].numpy()
    best: tuple[float, dict[str, Any]] = (_TOLERANCE, {})
    if wanted.shape == black.shape == (3, height, width):
        levels = ((wanted - black) / (white - black) * 255).transpose(1, 2, 0)
        for name, resample in _FILTERS.items():
            for (fit, fitted), order in product(_fits(picture, width, height, resample), ("rgb", "bgr")):
                error = float(np.abs(np.asarray(fitted)[..., :: 1 if order == "rgb" else -1] - levels).mean())
                if error < best[0]:
                    best = (error, fit | {"interpolation": name, "channel_order": order})
    if not best[1]:
        message = f"the image processor of {source} does what hexcast's image options cannot"
        raise Error(f"{message}: pass the module to hexcast.compile, and prepare its inputs yourself", "unsupported")
    std = 1 / (white[:, 0, 0].astype(float) - black[:, 0, 0])
    return best[1] | {"mean": (-black[:, 0, 0] * std).round(6).tolist(), "std": std.round(6).tolist()}
