"""`hexcast train`, as a function over any iterable of batches."""

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import count, islice
from typing import Any, Literal

import numpy as np

from hexcast import _c
from hexcast._batches import Piece, Splitter
from hexcast._c import lib
from hexcast._calls import Owned, each
from hexcast._data import Data, as_batches, target_in
from hexcast._errors import InputError, bad_argument, warn
from hexcast._files import StrPath, is_path
from hexcast._options import Config
from hexcast._program import Program
from hexcast._session import Session
from hexcast._tensors import as_structs, buffer_at, describe, to_array


class _KeptState(dict[str, np.ndarray]):
    """Views of a finished trainer's state. They keep its memory alive, since a copy would double the peak."""

    def __init__(self, views: dict[str, np.ndarray], owner: Owned) -> None:
        super().__init__(views)
        self._owner = owner


class _Trainer:
    """An hx_trainer. It continues from the session's saved optimizer state, if that is of the same optimizer."""

    def __init__(self, session: Session, options: Any, target: str, drop_last: bool) -> None:
        self._session, self._target = session, target
        self._handle = Owned(_c.hx_trainer, lib.hx_trainer_destroy, needs=session.handle)
        self._pointer = self._handle.pointer
        session.invoke(lib.hx_trainer_create, session.handle.pointer, options, self._pointer)
        self.signature = session.loaded.signatures["forward"]
        self._inputs = [describe(info) for info in each(lib.hx_trainer_input, self._pointer)]
        self._splitter = Splitter(lib.hx_trainer_batch(self._pointer).contents, self._inputs, drop_last)
        self._has_target = lib.hx_trainer_loss(self._pointer) != _c.HX_LOSS.MODEL
        if (state := self._state()).keys() == session.optimizer_state.keys():
            for name, live in state.items():
                live[...] = session.optimizer_state[name]

    def _state(self) -> dict[str, np.ndarray]:
        address = ctypes.c_void_p()
        infos = map(describe, each(lambda *at: lib.hx_trainer_state(*at, address), self._pointer))
        return {info.name: buffer_at(address, info) for info in infos}

    def keep_state(self) -> None:
        self._session.optimizer_state = _KeptState(self._state(), self._handle)

    @property
    def step_count(self) -> int:
        return int(lib.hx_trainer_step_count(self._pointer))

    def _arrays_of(self, batch: Any) -> list[np.ndarray]:
        given, rest = self.signature.parameters.bind_batch(batch)
        if self._has_target:
            given[self._inputs[-1].name] = target_in(rest, self._target)
        return [to_array(self.signature.value_of(tensor, given), tensor.name) for tensor in self._inputs]

    def pieces_of(self, batch: Any) -> list[Piece]:
        return self._splitter.split(self._arrays_of(batch))

    def take_step(self, pieces: list[Piece]) -> float:
        """Returns the mean loss."""
        session, loss, total, weight = self._session, ctypes.c_double(), 0.0, 0
        full = self._splitter.rows or 1
        with session.lock:
            for buffers, rows in pieces:
                arguments = (self._pointer, as_structs(_c.hx_input, buffers), len(buffers), rows, loss)
                session.invoke(lib.hx_trainer_backward, *arguments, calls_back=session.loaded.calls_back)
                total, weight = total + loss.value * (rows or full), weight + (rows or full)
            session.has_own_weights = True
            session.trained_rows += weight
            session.invoke(lib.hx_trainer_step, self._pointer, None)
        return total / weight


def _converted(trainer: _Trainer, batches: Iterable[Any]) -> Iterator[list[Piece]]:
    for index, batch in enumerate(batches):
        try:
            if pieces := trainer.pieces_of(batch):
                yield pieces
        except InputError as error:
            raise InputError(f"batch {index}: {error}") from None


def _steps(trainer: _Trainer, data: Iterable[Any], epochs: int | None, accumulate: int) -> Iterator[list[Piece]]:
    """Yields the calls of each step, endlessly if `epochs` is None. A step never mixes batches from two epochs."""
    # An iterator can be read only once, so for several epochs its batches are kept in memory.
    kept: list[list[Piece]] | None = [] if isinstance(data, Iterator) and epochs and epochs > 1 else None
    for epoch in range(epochs) if epochs else count():
        batches, is_empty = iter(kept) if kept else _converted(trainer, data), True
        while group := list(islice(batches, accumulate)):
            if kept is not None and epoch == 0:
                kept += group
            is_empty = False
            yield [piece for pieces in group for piece in pieces]
        if is_empty and epoch == 0:
            raise InputError("the data yields no batches. A generator can be used only once")
        if is_empty:
            warn(f"training ends early: the data yields no batches in pass {epoch + 1}")
            return


def train(
    program: Program,
    data: Data,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    optimizer: Literal["adamw", "sgd"] = "adamw",
    lr: float = 0.001,
    momentum: float | None = None,
    weight_decay: float | None = None,
    clip: float | None = None,
    accumulate: int = 1,
    warmup: int = 0,
    schedule: Literal["constant", "cosine"] = "constant",
    seed: int = 0,
    drop_last: bool = False,
    target: str = "target",
    output: StrPath | None = None,
    on_step: Callable[[int, float], object] | None = None,
) -> list[float]:
    """Trains a program that was compiled with `train=`, in place, and returns each step's loss.

    `data` is any iterable of batches, in the order to use them: `(*inputs, target)`, or dicts. The
    keywords are the flags of `hexcast train`. `on_step(step, loss)` is called after each step, and may use the program.

    An exception, Ctrl-C included, keeps the steps that were finished. A later call goes on with the optimizer's state
    and its count of steps.
    """
    flags = dict(locals())
    for name in ("program", "data", "on_step"):
        del flags[name]
    if is_path(data):
        raise bad_argument("data is an iterable of batches. To train from files, use the command `hexcast train`")
    config = Config("train", [program._path(), *(program._sources.models.values() if program._sources else ())], flags)
    options = lib.hx_config_train_options(config.pointer).contents
    epochs, steps, accumulate = config.count("epochs"), config.count("steps") or None, config.count("accumulate") or 1

    session = program._open()
    trainer = _Trainer(session, options, target, drop_last)
    batches = as_batches(data, len(trainer.signature.parameters) + 1)
    if schedule.lower() == "cosine":
        if not steps and not isinstance(batches, Sized):
            raise bad_argument("the cosine schedule needs to know its end: give steps, or data that has a len()")
        total = steps or (epochs or 1) * math.ceil(len(batches) / accumulate)  # type: ignore[arg-type]
        options.cosine_steps = trainer.step_count + total
        trainer = _Trainer(session, options, target, drop_last)

    losses: list[float] = []
    try:
        for pieces in islice(_steps(trainer, batches, None if steps else epochs or 1, accumulate), steps):
            losses.append(trainer.take_step(pieces))
            if on_step:
                on_step(trainer.step_count, losses[-1])
    finally:
        trainer.keep_state()
    if output is not None:
        session.save_variables(output, [program._path(), *program._weight_files])
    return losses
