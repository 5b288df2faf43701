"""Python functions as the kernels of custom ops, through the plug-in interface."""

import ctypes
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from hexcast import _c
from hexcast._calls import callback
from hexcast._errors import InputError, bad_argument
from hexcast._options import Repeated, c_strings, c_text
from hexcast._tensors import buffer_at, describe, from_buffer, to_buffer

# Paths of C plug-ins, mappings from ops to functions of NumPy arrays, or a list of both.
Plugins = Any


def op_name(op: Any) -> str:
    """Returns an op's name as "my_ops::mul3", given a string or an op object from torch.ops or torch.library."""
    name = str(getattr(op, "_qualname", op))
    return name if "::" in name else name.replace(".", "::", 1)


def _schema_of(op: str) -> Any:
    """Returns the op's schema, or None if PyTorch is not imported or does not know the op."""
    namespace, _, name = op.partition("::")
    name, _, overload = name.partition(".")
    packet = getattr(getattr(sys.modules["torch"].ops, namespace), name, None) if sys.modules.get("torch") else None
    return getattr(getattr(packet, overload or "default", None), "_schema", None)


def _written_arguments(op: str) -> list[str]:
    schema = _schema_of(op)
    return [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write] if schema else []


def _call_by_schema(function: Callable[..., Any], schema: Any, given: Mapping[str, Any]) -> Any:
    """Calls with every argument in schema order, so the function need not repeat the op's names or defaults."""
    values = [(argument, given.get(argument.name, argument.default_value)) for argument in schema.arguments]
    return function(
        *[value for argument, value in values if not argument.kwarg_only],
        **{argument.name: value for argument, value in values if argument.kwarg_only},
    )


def call_with_arguments(function: Callable[..., Any], op: str, given: dict[str, Any]) -> Any:
    if schema := _schema_of(op):
        return _call_by_schema(function, schema, given)
    # A call may leave out an argument in the middle, so names are the safer way where the function has them.
    try:
        inspect.signature(function).bind(**given)
    except (TypeError, ValueError):
        return function(*given.values())
    return function(**given)


def _value_of(argument: Any, tensors: list[Any], as_torch: bool) -> Any:
    match argument.kind:
        case _c.HX_ARG.TENSOR:
            return tensors[argument.integer]
        case _c.HX_ARG.BOOL:
            return bool(argument.integer)
        case _c.HX_ARG.INT:
            return argument.integer
        case _c.HX_ARG.FLOAT:
            return argument.real
        case _c.HX_ARG.STRING:
            return _c.decode(argument.text)
        case _c.HX_ARG.DTYPE:
            name = _c.decode(_c.lib.hx_dtype_name(argument.integer))
            return getattr(sys.modules["torch"], name) if as_torch else np.dtype(name.replace("bfloat16", "float32"))
        case _c.HX_ARG.LIST:
            return [_value_of(argument.items[i].contents, tensors, as_torch) for i in range(argument.item_count)]
    return None


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in _flattened(item)]
    return [] if value is None else [value]


def _run(function: Callable[..., Any], as_torch: bool, pointer: Any, _error: Any) -> int:
    """Runs a Python kernel for one call of an op. The function gets copies, which it may keep or change."""
    call = pointer.contents
    op, infos = _c.decode(call.op), [describe(call.input_info[i]) for i in range(call.input_count)]
    tensors = [from_buffer(buffer_at(call.inputs[i], info).copy(), info, as_torch) for i, info in enumerate(infos)]
    arguments = [call.args[i].contents for i in range(call.arg_count)]
    given = {_c.decode(argument.name): _value_of(argument, tensors, as_torch) for argument in arguments}
    with sys.modules["torch"].no_grad() if as_torch else nullcontext():
        results = _flattened(
            [call_with_arguments(function, op, given), [given.get(name) for name in _written_arguments(op)]]
        )
    if len(results) != call.output_count:
        raise InputError(f"the kernel of {op} gives {len(results)} tensors, but the op has {call.output_count}")
    for index, result in enumerate(results):
        info = describe(call.output_info[index])
        try:
            buffer_at(call.outputs[index], info)[...] = to_buffer(result, info)
        except InputError as error:
            raise InputError(f"result {index} of the kernel of {op} is not the op's: {error}") from None
    return _c.HX_OK


def _kernel(op: Any, function: Any, as_torch: bool) -> Any:
    name = op_name(op)
    if not callable(function):
        raise bad_argument(f"the kernel of {name} must be a function, not {function!r}")
    return _c.hx_op_kernel(
        op=c_text("an op's name", name),
        run=callback(_c.kernel_fn, partial(_run, function, as_torch), _c.HX_CANCELLED),
        writes=",".join(_written_arguments(name)).encode() or None,
    )


class CustomOps:
    """An hx_custom_ops, as `pointer`. Keep it for as long as a program that was loaded with it."""

    def __init__(
        self, plugin: Plugins = None, op_package: Repeated | None = None, torch_kernels: Mapping[Any, Any] | None = None
    ) -> None:
        parts = [] if plugin is None else plugin if isinstance(plugin, tuple | list) else [plugin]
        kernels = [_kernel(op, function, True) for op, function in (torch_kernels or {}).items()]
        kernels += [_kernel(op, f, False) for part in parts if isinstance(part, Mapping) for op, f in part.items()]
        own = _c.hx_plugin(_c.HX_PLUGIN_VERSION, (_c.hx_op_kernel * len(kernels))(*kernels), len(kernels))
        self.calls_back = bool(kernels)
        self.libraries = [os.fspath(part) for part in parts if not isinstance(part, Mapping)]
        self.pointer = ctypes.pointer(
            _c.sized(
                _c.hx_custom_ops,
                plugins=ctypes.pointer(ctypes.pointer(own)),
                plugin_count=1 if kernels else 0,
                libraries=c_strings("plugin", self.libraries),
                op_packages=c_strings("op_package", op_package),
            )
        )
