"""Reads Fashion-MNIST (Han Xiao, Kashif Rasul and Roland Vollgraf, Zalando Research, 2017; MIT licence).

The files are those of Debian's dataset-fashion-mnist. Without that package they are downloaded from the authors'
repository into build/, once.
"""

import gzip
import urllib.request
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
DOWNLOAD_FOLDER = Path(__file__).resolve().parents[2] / "build" / "fashion-mnist"
UPSTREAM = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
IMAGE_HEADER_BYTES, LABEL_HEADER_BYTES = 16, 8


def read_bytes(name: str, header_bytes: int) -> np.ndarray:
    path = DEBIAN_FOLDER / name if DEBIAN_FOLDER.is_dir() else DOWNLOAD_FOLDER / name
    if not path.exists():
        print(f"Downloading {UPSTREAM}/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Path(urllib.request.urlretrieve(f"{UPSTREAM}/{name}", path.with_suffix(".part"))[0]).rename(path)
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def load(split: str, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` of "train" or "test": float32 images [N,1,28,28] in 0..1, and int64 labels."""
    prefix = {"train": "train", "test": "t10k"}[split]
    images = read_bytes(f"{prefix}-images-idx3-ubyte.gz", IMAGE_HEADER_BYTES).reshape(-1, 1, 28, 28)
    labels = read_bytes(f"{prefix}-labels-idx1-ubyte.gz", LABEL_HEADER_BYTES)
    return images[:count].astype(np.float32) / 255, labels[:count].astype(np.int64)
