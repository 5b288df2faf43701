"""Exceptions and warnings."""

import difflib
import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """A failure, with the library's message. `code` is the one that --json gives, such as "bad_file"."""

    def __init__(self, message: str, code: str = "internal") -> None:
        super().__init__(message)
        self.code = code


class InputError(Error, ValueError):
    """An option is wrong ("bad_argument"), or data does not fit the program ("bad_input")."""

    def __init__(self, message: str, code: str = "bad_input") -> None:
        super().__init__(message, code)


class HexcastWarning(UserWarning):
    """Something that the command would print as a warning, or nodes left on the CPU."""


def error_for(code: str, message: str) -> Error:
    return (InputError if code in ("bad_argument", "bad_input") else Error)(message, code)


def bad_argument(message: str) -> InputError:
    return InputError(message, "bad_argument")


def suggestion(word: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(word), list(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def warn(message: str) -> None:
    """Issues a HexcastWarning that points at the nearest calling line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__package__")).partition(".")[0] == "hexcast":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, HexcastWarning, stacklevel=level)
