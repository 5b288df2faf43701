"""What `from_pretrained` was asked for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class Request:
    """A number that is 0 was not given."""

    source: str
    output: str | None
    revision: str | None
    threads: int
    calibration: list[str | Path]  # texts, or files
    input: list[str | Path]

    # For a model that writes text.
    context: int
    chunk: int
    is_quantized: bool

    # For an image classifier.
    batch: int
    classes: str | None
    class_count: int  # of the names in `classes`, or else in the weights
    train: list[str]
    weights: str | None
