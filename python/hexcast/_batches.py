"""Cuts a training batch of any size into calls of the compiled size, along the axes that the library has proven."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hexcast import _c
from hexcast._errors import InputError
from hexcast._tensors import TensorInfo, to_buffer

# The input buffers of one call, and how many of their rows are real and not padding. 0 means all rows.
Piece = tuple[list[np.ndarray], int]


class Splitter:
    def __init__(self, batch: Any, inputs: Sequence[TensorInfo], drop_last: bool) -> None:
        """`batch` is the hx_batch of these inputs."""
        self.rows: int = batch.rows
        self._inputs, self._drop_last = inputs, drop_last
        self._is_independent = batch.kind == _c.HX_BATCH.INDEPENDENT
        self._reason = _c.decode(batch.reason)
        self._axes = [(batch.inputs[i].axis, batch.inputs[i].outer) for i in range(len(inputs))]

    def _rows_in(self, array: np.ndarray, tensor: TensorInfo, axis: int) -> int | None:
        """Counts an array's batch rows. Returns None if all calls share the array, or `to_buffer` will refuse its
        shape."""
        if axis < 0 or array.ndim != len(tensor.shape):
            return None
        if array.shape == tensor.shape and tensor._flags & _c.HX_TENSOR_UNUSED:
            return None
        if any(array.shape[other] != length for other, length in enumerate(tensor.shape) if other != axis):
            return None
        rows, remainder = divmod(array.shape[axis] * self.rows, tensor.shape[axis])
        return None if remainder else int(rows)

    def _whole_call(self, arrays: Sequence[np.ndarray]) -> list[Piece]:
        """Makes one call of the whole batch, for a model that has no batch axis."""
        pairs = list(zip(arrays, self._inputs, strict=True))
        if self._drop_last and any(a.shape[:1] < t.shape[:1] and a.ndim == len(t.shape) for a, t in pairs):
            return []
        try:
            return [([to_buffer(array, tensor).copy() for array, tensor in pairs], 0)]
        except InputError as error:
            raise InputError(f"{error}. A batch must have the compiled shape, since {self._reason}") from None

    def split(self, arrays: Sequence[np.ndarray]) -> list[Piece]:
        """Splits a batch into calls, and pads the last with the batch's first rows. A dropped batch gives no calls."""
        if not self.rows:
            return self._whole_call(arrays)
        parts = list(zip(arrays, self._inputs, self._axes, strict=True))
        counts = [self._rows_in(array, tensor, axis) for array, tensor, (axis, _) in parts]
        rows, *others = {count for count in counts if count is not None} or [self.rows]
        if others or not rows:
            shapes = ", ".join(f"{tensor.name!r} has {list(array.shape)}" for array, tensor, _ in parts)
            raise InputError(f"the tensors must have one number of rows, and not 0, but {shapes}")
        if rows < self.rows and self._drop_last:
            return []
        if rows != self.rows and not self._is_independent:
            fix = "pass drop_last=True" if rows < self.rows else f"yield {self.rows} at a time, and pass accumulate="
            raise InputError(f"it has {rows} rows, but must have {self.rows}, since {self._reason}: {fix}")

        pieces = []
        for first in range(0, rows, self.rows):
            chosen = np.arange(first, first + self.rows) % rows
            buffers = [
                to_buffer(
                    array.reshape(outer, rows, -1)[:, chosen].reshape(tensor.shape) if count else array.copy(), tensor
                )
                for (array, tensor, (_, outer)), count in zip(parts, counts, strict=True)
            ]
            pieces.append((buffers, min(self.rows, rows - first)))
        return pieces
