"""Modules and functions as .pt2 files. The only part of the package that imports PyTorch."""

import inspect
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from hexcast._errors import Error, bad_argument
from hexcast._kernels import call_with_arguments

try:
    import torch
    from torch.utils import _pytree as pytree
except ImportError as _error:
    raise Error(f"exporting needs PyTorch, though compiling a .pt2 does not: {_error}", "unsupported") from None


def _as_module(model: Any) -> Any:
    if isinstance(model, torch.nn.Module):
        return model
    if not callable(model):
        raise bad_argument(f"a model is a module, a function, an ExportedProgram or a path, not {type(model).__name__}")
    module = torch.nn.Module()
    module.forward = (lambda *args, **kwargs: model(*args, **kwargs)) if inspect.isbuiltin(model) else model
    owner = getattr(model, "__self__", None)
    if isinstance(owner, torch.nn.Module):
        # Share the owner's tables, so that weights and state keep their names. Methods share tensors by name.
        for table in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
            vars(module)[table] = vars(owner)[table]
    return module


def _fresh(value: Any) -> Any:
    """Copies an example. Export would save a view's whole storage, and trace a tensor passed twice as one input."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy(order="C"))
    return value.detach().clone(memory_format=torch.contiguous_format) if isinstance(value, torch.Tensor) else value


def _name_containers(spec: Any) -> None:
    """torch.export.save refuses a container whose class has no registered name, even the one that `x.max(0)` gives."""
    own_class = spec.context if pytree.is_namedtuple_class(spec.context) else spec.type
    if own_class is None:
        return
    name, known = f"{own_class.__module__}.{own_class.__qualname__}", pytree.SUPPORTED_SERIALIZED_TYPES.get(own_class)
    if known is None:
        pytree._register_namedtuple(own_class, serialized_type_name=name)
    elif known.serialized_type_name == pytree.NO_SERIALIZED_TYPE_NAME_FOUND:
        pytree.SUPPORTED_SERIALIZED_TYPES[own_class] = known._replace(serialized_type_name=name)
        pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = own_class
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        _name_containers(child)


class _BackwardMark(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, x: Any) -> Any:
        return x.view_as(x)


def _marked(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function in one named `forward`, as export records only such frames. The importer searches them."""

    @wraps(function)
    def forward(*arguments: Any, **keywords: Any) -> Any:
        for x in () if torch.compiler.is_dynamo_compiling() else arguments:
            if isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()):
                _BackwardMark.apply(x)
        return function(*arguments, **keywords)

    return forward


def _subclasses(base: Any) -> set[Any]:
    return {found for child in base.__subclasses__() for found in (child, *_subclasses(child))}


@contextmanager
def _marking_custom_backwards() -> Iterator[None]:
    """Export keeps an autograd.Function's forward and drops its backward, as it drops backward hooks. This leaves an
    unused node on each tensor that enters one, so that the compiler can refuse to train through it."""
    with ExitStack() as patches:
        for function in _subclasses(torch.autograd.Function) - {_BackwardMark}:
            # PyTorch's own Functions, such as checkpointing, keep their forward's gradient, except the one that runs
            # backward hooks.
            is_faithful = function.__module__.startswith("torch.") and function.__name__ != "BackwardHookFunction"
            if "forward" in vars(function) and not is_faithful:
                marked = staticmethod(_marked(function.forward))
                patches.enter_context(mock.patch.object(function, "forward", marked))
        register_hook, mark = torch.Tensor.register_hook, _marked(lambda _x: None)
        patches.enter_context(
            mock.patch.object(torch.Tensor, "register_hook", lambda x, hook: mark(x) or register_hook(x, hook))
        )
        yield


def is_exported(model: object) -> bool:
    return isinstance(model, torch.export.ExportedProgram)


@contextmanager
def _fixing_fake_quantizers(module: torch.nn.Module) -> Iterator[None]:
    """torch.ao's unfused FakeQuantize branches on its buffers, which export cannot follow. Lists stand in for them."""
    with ExitStack() as stack:
        for name, part in module.named_modules():
            if (
                not any(kind.__name__ == "FakeQuantize" for kind in type(part).__mro__)
                or "Fused" in type(part).__name__
            ):
                continue
            switches = {key: part.get_buffer(key).tolist() for key in ("observer_enabled", "fake_quant_enabled")}
            if switches["observer_enabled"][0]:
                raise bad_argument(
                    f"the observer of {name} is on, so each call would change its scale. "
                    "Call model.apply(torch.ao.quantization.disable_observer) first"
                )
            stack.enter_context(mock.patch.dict(part.__dict__, switches))
        yield


def export(model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], dynamic_shapes: Any) -> Any:
    """Exports a model. Keywords are made positional where possible, so that the program accepts them either way."""
    module = _as_module(model)
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise bad_argument(f"example_inputs do not fit the model: {error}") from None
    args, kwargs = pytree.tree_map(_fresh, (bound.args, bound.kwargs))
    with _marking_custom_backwards(), _fixing_fake_quantizers(module):
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


def save(exported: Any, path: Path) -> None:
    for spec in exported.call_spec:
        _name_containers(spec)
    torch.export.save(exported, path)


def _example_of(argument: Any, dynamic: Any) -> Any:
    """`argument` is as the library describes it: see hx_report_op_calls."""
    if isinstance(argument, list):
        return [_example_of(item, dynamic) for item in argument]
    if not isinstance(argument, dict):
        return argument
    if "float_bits" in argument:
        return struct.unpack("d", struct.pack("q", argument["float_bits"]))[0]
    dtype = getattr(torch, argument["dtype"]) if argument else None
    if "shape" not in argument:
        return dtype
    tensor = torch.zeros(argument["shape"], dtype=dtype)
    tensor = torch.view_as_complex(tensor).clone() if argument["complex"] else tensor
    if argument["dynamic_axes"]:
        dynamic[tensor] = dict.fromkeys(argument["dynamic_axes"], torch.export.Dim.AUTO)
    return tensor


def _export_body(function: Callable[..., Any], call: Mapping[str, Any]) -> Any:
    dynamic = torch.export.ShapesCollection()
    given = {name: _example_of(argument, dynamic) for name, argument in call["arguments"].items()}
    module = torch.nn.Module()
    module.function = function  # if the function is a module, this registers its weights
    module.forward = lambda *values: call_with_arguments(function, call["op"], dict(zip(given, values, strict=True)))
    with _marking_custom_backwards():
        return torch.export.export(module, tuple(given.values()), dynamic_shapes=dynamic if len(dynamic) else None)


def export_bodies(function: Callable[..., Any], calls: list[Mapping[str, Any]]) -> list[Any]:
    """Exports `function` as a custom op's body, once for each distinct call of the op."""
    return [_export_body(function, call) for call in {repr(call): call for call in calls}.values()]
