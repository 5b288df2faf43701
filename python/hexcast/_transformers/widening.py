"""Computes in float32 with weights that stay in memory as they are stored, in bfloat16 or float16."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

NARROW_DTYPES = (torch.bfloat16, torch.float16)

# A linear layer widens this many weights at a time, which fit in a processor's cache.
_BLOCK = 1 << 20


def _is_narrow(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in NARROW_DTYPES


def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    blocks = weight.split(max(1, _BLOCK // weight.shape[1]))
    product = torch.cat([functional.linear(x, block.float()) for block in blocks], -1)
    return product if bias is None else product + bias


class Widening(TorchFunctionMode):
    """While this is active, a model sees its 16-bit tensors as float32. Each is converted where it is used, so an
    exported graph has a cast on each weight, and an eager run never holds a float32 copy of the model."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") == "__get__":  # an attribute, such as `shape` or `dtype`
            value = function(*args)
            return torch.float32 if isinstance(value, torch.dtype) and value in NARROW_DTYPES else value
        if function in (torch.Tensor.is_floating_point, torch.Tensor.size, torch.Tensor.dim):
            return function(*args, **kwargs)
        if not torch.compiler.is_exporting() and len(args) > 1 and _is_narrow(args[1]):
            if function is functional.linear:
                return _linear(*args, **kwargs)
            if function is functional.embedding:
                return function(*args, **kwargs).float()
        args, kwargs = pytree.tree_map_only(_is_narrow, torch.Tensor.float, (args, kwargs))
        return function(*args, **kwargs)
