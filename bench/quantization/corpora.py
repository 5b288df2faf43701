"""The benchmark's data: photographs, text and Fashion-MNIST, each split so that no test sample is calibrated on."""

import gzip
import random
import sysconfig
from importlib.resources import files
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image

Split = Literal["calibration", "test"]

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FORTUNES = Path("/usr/share/games/fortunes")
LICENCES = Path("/usr/share/common-licenses")
PHOTOGRAPHS: dict[Split, dict[str, list[str]]] = {
    "calibration": {
        "skimage.data": ["astronaut.png", "coffee.png", "hubble_deep_field.jpg", "coins.png", "ihc.png", "grass.png"],
        "sklearn.datasets.images": ["china.jpg"],
    },
    "test": {
        "skimage.data": ["chelsea.png", "rocket.jpg", "motorcycle_left.png", "camera.png"],
        "sklearn.datasets.images": ["flower.jpg"],
    },
}


def photograph_crops(split: Split, count: int, size: int = 224, seed: int = 0) -> torch.Tensor:
    """Random square crops, 50 to 100% of the shorter side, as float32 [count, 3, size, size] from 0 to 1."""
    photographs = [
        Image.open(str(files(package) / name)).convert("RGB")
        for package, names in PHOTOGRAPHS[split].items()
        for name in names
    ]
    generator = random.Random(seed)
    crops = []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        side = int(min(photograph.size) * generator.uniform(0.5, 1))
        left, top = (generator.randint(0, length - side) for length in photograph.size)
        crop = photograph.resize((size, size), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
        crops.append(np.asarray(crop))
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).contiguous() / 255


def fortunes(split: Split) -> list[str]:
    """Half of Debian's fortunes of 40 characters or more, each on one line, shuffled."""
    texts = set()
    for path in FORTUNES.iterdir():
        if path.is_file() and not path.suffix and "art" not in path.name:
            texts |= {" ".join(text.split()) for text in path.read_text(errors="replace").split("\n%\n")}
    kept = sorted(text for text in texts if len(text) >= 40 and text.isprintable())
    random.Random(0).shuffle(kept)
    return kept[split == "test" :: 2]


def licences() -> str:
    """Formal English: licences that Debian ships, with each paragraph on one line."""
    text = "\n\n".join((LICENCES / name).read_text() for name in ("Artistic", "MPL-2.0", "GFDL-1.3", "Apache-2.0"))
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


def python_code() -> str:
    """Modules of Python's standard library."""
    names = ("bisect.py", "sched.py", "shlex.py", "queue.py", "textwrap.py")
    return "\n".join((Path(sysconfig.get_path("stdlib")) / name).read_text() for name in names)


def fashion_mnist(part: Literal["train", "t10k"]) -> tuple[torch.Tensor, torch.Tensor]:
    """Normalized images [n, 1, 28, 28] and their labels. The data set is Zalando Research's, under the MIT licence."""

    def read(name: str, header_bytes: int) -> torch.Tensor:
        contents = gzip.decompress((FASHION_MNIST / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(contents, np.uint8, offset=header_bytes).copy())

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28) / 255
    return (images - 0.286) / 0.353, read("labels-idx1", 8).long()
