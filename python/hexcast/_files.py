"""Temporary files, and files that are written whole or not at all."""

import ctypes
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from hexcast import _c
from hexcast._calls import finalize, invoke
from hexcast._errors import Error
from hexcast._tensors import as_real, to_array

StrPath = str | os.PathLike[str]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_pte(path: Path) -> bool:
    """Whether the file is an ExecuTorch program. Problems with any other file are left for the library to report."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(7)[4:] == b"ET1"


class Scratch:
    """A temporary folder that lasts as long as this object, or until the end of its `with`."""

    def __init__(self) -> None:
        handle = ctypes.POINTER(_c.hx_scratch)()
        invoke(_c.lib.hx_scratch_create, None, os.fsencode(tempfile.gettempdir()), handle, calls_back=False)
        self.remove = finalize(self, _c.lib.hx_scratch_destroy, handle)
        self.path = Path(os.fsdecode(_c.lib.hx_scratch_path(handle)))

    def new(self, stem: str, suffix: str = "") -> Path:
        """A path that is not yet taken."""
        path, count = self.path / f"{stem}{suffix}", 1
        while path.exists():
            count += 1
            path = self.path / f"{stem}{count}{suffix}"
        return path

    @contextmanager
    def unnamed_in_errors(self) -> Iterator[None]:
        """Strips this folder's path from error messages, since the folder is deleted before anyone reads them."""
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
    """Keeps a file open, so that `path` still reaches its contents after the file is replaced or removed."""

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


def path_list(values: Iterable[object]) -> Any:
    """Makes an hx_strings of the values that are paths, and ignores the others."""
    return _c.string_list([os.fsencode(value) for value in values if isinstance(value, str | os.PathLike)])


def check_output(path: StrPath, others: Iterable[object]) -> None:
    """Raises if `path` cannot be written, or is the same file as one of `others`. Call it before the slow work."""
    invoke(_c.lib.hx_check_output, None, os.fsencode(path), path_list(others), calls_back=False)


def copy_file(source: Path, path: Path, private_as: Iterable[object]) -> None:
    if path.exists() and path.samefile(source):
        return
    contents = np.memmap(source, np.uint8, "r")
    arguments = (os.fsencode(path), contents.ctypes.data, contents.nbytes, path_list(private_as))
    invoke(_c.lib.hx_save_bytes, *arguments, calls_back=False)


def write_tensors(path: Path, tensors: Mapping[str, Any]) -> None:
    arrays = {name: np.require(to_array(as_real(value), name), requirements="C") for name, value in tensors.items()}
    path.write_bytes(safetensors.numpy.save(arrays))


def read_tensors(path: StrPath, checks: bool) -> dict[str, np.ndarray]:
    if checks:
        invoke(_c.lib.hx_check_tensor_file, None, os.fsencode(path), calls_back=False)
    try:
        return safetensors.numpy.load_file(path)
    except OSError as error:
        raise Error(f"cannot open {path}: {error}", "io_error") from error
    except (safetensors.SafetensorError, TypeError) as error:
        raise Error(f"{path} is no safetensors file that NumPy can read: {error}", "bad_file") from error
