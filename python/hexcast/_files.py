"""Temporary files, and files that are written whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from hexcast._calls import finalize
from hexcast._errors import Error
from hexcast._tensors import as_real, to_array

StrPath = str | os.PathLike[str]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_pte(path: Path) -> bool:
    """Whether it is an ExecuTorch program. What is wrong with anything else is for the library to say."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(7)[4:] == b"ET1"


class Scratch:
    """A temporary folder that lasts as long as this object, or until the end of its `with`."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="hexcast-"))
        self.remove = finalize(self, shutil.rmtree, self.path, True)

    def new(self, stem: str, suffix: str = "") -> Path:
        """A path that is not yet taken."""
        path, count = self.path / f"{stem}{suffix}", 1
        while path.exists():
            count += 1
            path = self.path / f"{stem}{count}{suffix}"
        return path

    @contextmanager
    def unnamed_in_errors(self) -> Iterator[None]:
        """The folder is gone by the time that anyone reads the message."""
        try:
            yield
        except Error as error:
            error.args = (str(error).replace(f"{self.path}/", ""),)
            raise

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class HeldFile:
    """A file that stays readable by name though it be replaced or removed."""

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path).absolute()
        try:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise Error(f"cannot open {path}: {error.strerror}", "io_error") from error
        finalize(self, os.close, self._descriptor)

    @property
    def path(self) -> Path:
        held = Path(f"/proc/self/fd/{self._descriptor}")
        return self._path if self._path.exists() and self._path.samefile(held) else held


def check_writable(path: StrPath) -> None:
    """Asked before long work, which a bad path should not cost."""
    final = Path(path).resolve()
    if final.exists() and not final.is_file():
        raise Error(f"cannot write {path}: it is not a regular file", "io_error")
    if not final.parent.is_dir() or not os.access(final.parent, os.W_OK):
        raise Error(f"cannot write {path}: its folder is missing or read-only", "io_error")


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A temporary file, which takes the place of `path` if the block ends well."""
    check_writable(path)
    final = Path(path).resolve()
    temporary = final.with_name(f".hexcast-{uuid.uuid4().hex}")
    try:
        with temporary.open("xb") as file:
            yield temporary
            os.fsync(file.fileno())
        temporary.replace(final)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}", "io_error") from error
    finally:
        temporary.unlink(missing_ok=True)


def write_tensors(path: Path, tensors: Mapping[str, Any]) -> None:
    arrays = {name: np.require(to_array(as_real(value), name), requirements="C") for name, value in tensors.items()}
    path.write_bytes(safetensors.numpy.save(arrays))


def read_tensors(path: StrPath) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except OSError as error:
        raise Error(f"cannot open {path}: {error}", "io_error") from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise Error(f"{path} is no safetensors file that NumPy can read: {error}", "bad_file") from error
