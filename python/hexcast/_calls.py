"""Calls into the library and back: statuses become exceptions, and exceptions in callbacks cross the C frames."""

import ctypes
import json
import logging
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import Any

from hexcast import _c
from hexcast._c import lib
from hexcast._errors import Error, error_for, warn

Progress = Callable[[str, int, int], object]

_logger = logging.getLogger("hexcast")
_thread = threading.local()


@dataclass
class _Call:
    progress: Progress | None = None
    verbose: bool = False
    warnings: list[str] = field(default_factory=list)
    exception: BaseException | None = None  # the first that a callback or a signal handler raised
    can_catch: bool = False  # a callback is running, inside its `try`


def callback(prototype: Any, function: Callable[..., Any], failure: Any) -> Any:
    """Wraps `function` for C. After an exception it returns `failure`, and `invoke` later raises the exception."""

    def guarded(_user: int | None, *arguments: Any) -> Any:
        call = getattr(_thread, "call", None) or _Call()
        if call.exception is not None:
            return failure
        try:
            call.can_catch = True
            result = function(*arguments)
            call.can_catch = False
        except BaseException as exception:
            call.can_catch = False
            call.exception = exception
            return failure
        return result

    return prototype(guarded)


def _log(level: int, message: bytes) -> None:
    call, text = getattr(_thread, "call", None), _c.decode(message)
    if call and level == _c.HX_LOG_WARNING:
        call.warnings.append(text)
    elif call and call.verbose:
        print(text, file=sys.stderr)
    else:
        _logger.log({_c.HX_LOG_WARNING: logging.WARNING, _c.HX_LOG_INFO: logging.INFO}.get(level, logging.DEBUG), text)


def _progress(step: bytes, done: int, total: int) -> bool:
    call = getattr(_thread, "call", None)
    if call and call.progress and step:
        call.progress(_c.decode(step), done, total)
    return True


HOST = ctypes.pointer(
    _c.sized(_c.hx_host, log=callback(_c.log_fn, _log, None), progress=callback(_c.progress_fn, _progress, False))
)


@contextmanager
def _catching_signals(call: _Call) -> Iterator[None]:
    """Saves any exception from a signal handler, such as KeyboardInterrupt, for `invoke` to raise.

    Python runs pending handlers just as a callback starts, where ctypes would print the exception and discard it."""

    def handle(handler: Callable[..., Any], *arguments: Any) -> None:
        try:
            handler(*arguments)
        except BaseException as exception:
            call.exception = call.exception or exception
            if call.can_catch:
                call.can_catch = False
                raise

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {n: handler for n in numbers if is_main and callable(handler := signal.getsignal(n))}
    ours = {number: partial(handle, handler) for number, handler in handlers.items()}
    try:
        for number, handler in ours.items():
            signal.signal(number, handler)
        yield
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is ours[number]:
                signal.signal(number, handler)


def failure_of(status: int, error: Any) -> Error:
    return error_for(_c.decode(lib.hx_status_name(status)), _c.decode(error.message))


def invoke(
    function: Any, *arguments: Any, progress: Progress | None = None, verbose: bool = False, calls_back: bool = True
) -> None:
    """Calls a function whose last argument is an hx_error. Other threads run meanwhile."""
    call, error, outer = _Call(progress, verbose), _c.hx_error(), getattr(_thread, "call", None)
    try:
        _thread.call = call
        with _catching_signals(call) if calls_back else nullcontext():
            status = function(*arguments, error)
    finally:
        _thread.call = outer
    if call.exception is not None:
        try:
            raise call.exception
        finally:
            call.exception = None  # else its traceback would keep the program alive in a reference cycle
    for message in call.warnings:
        warn(message)
    if status != _c.HX_OK:
        raise failure_of(status, error)


def invoke_for_report(function: Any, *arguments: Any, **how: Any) -> dict[str, Any]:
    report = Owned(_c.hx_report, lib.hx_report_destroy)
    invoke(function, *arguments, report.pointer, **how)
    parsed: dict[str, Any] = json.loads(_c.decode(lib.hx_report_json(report.pointer)))
    return parsed


def each(getter: Callable[..., Any], handle: Any) -> Iterator[Any]:
    """Calls `getter(handle, index)` for index 0, 1, 2 and so on, until it returns NULL."""
    return takewhile(bool, (getter(handle, index) for index in count()))


def finalize(owner: object, release: Callable[..., object], *arguments: Any) -> "weakref.finalize[..., object]":
    """As weakref.finalize, except that a forked child leaves alone what its parent is still using."""
    process = os.getpid()
    return weakref.finalize(owner, lambda: os.getpid() == process and release(*arguments))


class Owned:
    """Owns a C handle, initially NULL. The handle is destroyed with this object, and `needs` is kept alive until
    then."""

    def __init__(self, struct: Any, destroy: Any, needs: object = None) -> None:
        self.pointer = ctypes.POINTER(struct)()
        # Do not destroy the handle at interpreter exit, since a daemon thread may still be using it.
        finalize(self, lambda pointer, _needs: destroy(pointer), self.pointer, needs).atexit = False
