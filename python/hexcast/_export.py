"""Modules and functions as .pt2 files. The only part of the package that imports PyTorch."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hexcast._errors import Error, bad_argument
from hexcast._kernels import call_by_schema, op_name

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
        # The very same tables, so that weights and state keep their names, by which methods share them.
        for table in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
            vars(module)[table] = vars(owner)[table]
    return module


def _fresh(value: Any) -> Any:
    """A view would be saved with all of its storage, and a tensor that is passed twice would be traced as one."""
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


def is_exported(model: object) -> bool:
    return isinstance(model, torch.export.ExportedProgram)


def export(model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], dynamic_shapes: Any) -> Any:
    """As many arguments as can be are made positional, so that the program takes them either way."""
    module = _as_module(model)
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
    except TypeError as error:
        raise bad_argument(f"example_inputs do not fit the model: {error}") from None
    args, kwargs = pytree.tree_map(_fresh, (bound.args, bound.kwargs))
    return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


def save(exported: Any, path: Path) -> None:
    for spec in exported.call_spec:
        _name_containers(spec)
    torch.export.save(exported, path)


def load(path: Path) -> Any:
    return torch.export.load(path)


def _example_of(argument: Any, dynamic: Any) -> Any:
    value = argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument
    if isinstance(value, tuple | list):
        return [_example_of(item, dynamic) for item in value]
    if isinstance(value, torch.SymInt):
        return value.node.hint
    if not isinstance(value, torch.Tensor):
        return value
    tensor = torch.zeros(_example_of(value.shape, dynamic), dtype=value.dtype)
    if axes := [axis for axis, size in enumerate(value.shape) if isinstance(size, torch.SymInt)]:
        dynamic[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    return tensor


def _calls_of(exported: Any, op: str) -> Iterator[Any]:
    graphs = [module.graph for module in exported.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes):
        if isinstance(node.target, torch._ops.OpOverload) and f"{op_name(node.target)}.".startswith(f"{op}."):
            yield node


def _export_body(function: Callable[..., Any], schema: Any, given: dict[str, Any], dynamic: Any) -> Any:
    module = torch.nn.Module()
    module.function = function  # if it is a module, that makes its weights this one's
    module.forward = lambda *arguments: call_by_schema(function, schema, dict(zip(given, arguments, strict=True)))
    return torch.export.export(module, tuple(given.values()), dynamic_shapes=dynamic if len(dynamic) else None)


def export_bodies(function: Callable[..., Any], op: str, models: list[Any]) -> Iterator[Any]:
    """One for each distinct set of arguments with which the exported models call the op."""
    seen = set()
    for node in (node for exported in models for node in _calls_of(exported, op)):
        schema, dynamic = node.target._schema, torch.export.ShapesCollection()
        names = [argument.name for argument in schema.arguments]
        passed = dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
        given = {name: _example_of(passed[name], dynamic) for name in names if name in passed}
        types = pytree.tree_map_only(torch.Tensor, lambda tensor: (tensor.dtype, tensor.shape), given)
        if (key := f"{schema}{types}{len(dynamic)}") not in seen:
            seen.add(key)
            yield _export_body(function, schema, given, dynamic)
