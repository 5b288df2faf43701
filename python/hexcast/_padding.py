"""The shapes that a method compiled with `pad` takes and gives. The library does the padding and the cutting."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hexcast._errors import InputError
from hexcast._tensors import TensorInfo, to_array


def _at_length(tensors: Sequence[tuple[TensorInfo, int]], length: int) -> tuple[TensorInfo, ...]:
    return tuple(
        replace(tensor, shape=tuple(length if axes >> axis & 1 else size for axis, size in enumerate(tensor.shape)))
        for tensor, axes in tensors
    )


class Padding:
    """A copy of an hx_padding."""

    def __init__(self, struct: Any, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
        self.length: int = struct.length
        self.family: int = struct.family
        self._inputs = [(tensor, struct.input_axes[i]) for i, tensor in enumerate(inputs)]
        self._outputs = [(tensor, struct.output_axes[i]) for i, tensor in enumerate(outputs)]

    def length_of(self, given: Mapping[str, Any]) -> int:
        """The length of the first padded input among the arguments."""
        for tensor, axes in self._inputs:
            shape = to_array(given[tensor.name], tensor.name).shape if axes and tensor.name in given else ()
            if shape and len(shape) == len(tensor.shape):
                length: int = shape[axes.bit_length() - 1]
                if not 1 <= length <= self.length:
                    raise InputError(
                        f"{tensor.name!r} has the length {length}, and the method takes 1 to {self.length}"
                    )
                return length
        return self.length

    def inputs_at(self, length: int) -> tuple[TensorInfo, ...]:
        return _at_length(self._inputs, length)

    def outputs_at(self, length: int) -> tuple[TensorInfo, ...]:
        return _at_length(self._outputs, length)


def least_padded(fits: Sequence[tuple[Padding | None, Mapping[str, Any]]]) -> list[int]:
    """Chooses among methods that take some arguments: those that need no padding, or else each family's shortest."""
    padded = {
        i: padding for i, (padding, given) in enumerate(fits) if padding and padding.length_of(given) < padding.length
    }
    return [i for i in range(len(fits)) if i not in padded] or [
        i
        for i, padding in padded.items()
        if not any(other.family == padding.family and other.length < padding.length for other in padded.values())
    ]
