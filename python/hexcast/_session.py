"""The library's program and session, with the methods and variables that they describe."""

from __future__ import annotations

import hashlib
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hexcast import _c
from hexcast._c import lib
from hexcast._calls import HOST, Owned, each, invoke, invoke_for_report
from hexcast._direct import DirectCall, can_call_directly
from hexcast._errors import InputError, bad_argument, suggestion, warn
from hexcast._files import Scratch, StrPath, is_pte, path_list
from hexcast._kernels import CustomOps
from hexcast._options import Config
from hexcast._padding import Padding
from hexcast._tensors import TensorInfo, as_structs, describe, from_buffer, is_torch, new_buffer, to_buffer, trimmed
from hexcast._trees import Parameters, Results


class Signature:
    def __init__(self, index: int, info: Any, padding: Any = None) -> None:
        self.index, self.name = index, _c.decode(info.name)
        self.inputs = tuple(describe(info.inputs[i]) for i in range(info.input_count))
        self.outputs = tuple(describe(info.outputs[i]) for i in range(info.output_count))
        self.padding = Padding(padding.contents, self.inputs, self.outputs) if padding else None
        self.updated = [output.name for output in self.outputs if output._flags & _c.HX_TENSOR_UPDATED_INPUT]
        self.parameters = Parameters(_c.decode(info.input_tree), [tensor.name for tensor in self.inputs])
        self.results = Results(
            _c.decode(info.output_tree), [t.name for t in self.outputs if t.name not in self.updated]
        )

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.inputs))})"

    def value_of(self, tensor: TensorInfo, given: Mapping[str, Any]) -> Any:
        if tensor.name in given:
            return given[tensor.name]
        if tensor._flags & _c.HX_TENSOR_UNUSED:
            return from_buffer(np.zeros_like(new_buffer(tensor)), tensor)
        raise InputError(f"{tensor.name!r} is missing: {self.name} takes {self.parameters}")

    def in_order(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any] | None:
        """The value of each input, or None unless exactly the inputs were given."""
        given = self.parameters.bind(args, kwargs)
        return [given.get(tensor.name) for tensor in self.inputs] if len(given) == len(self.inputs) else None

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The tensors that were given, by name, and a buffer for each input."""
        given = self.parameters.bind(args, kwargs)
        for name in given.keys() - {tensor.name for tensor in self.inputs}:
            raise InputError(f"{name!r} is the program's own state: pass None or nothing, or use load_state_dict")
        for name in given.keys() & self.updated:
            if not (is_torch(given[name]) or (isinstance(given[name], np.ndarray) and given[name].flags.writeable)):
                raise InputError(f"the model changes {name!r} in place, so it must be a tensor that can be written")
        inputs = self.padding.inputs_at(self.padding.length_of(given)) if self.padding else self.inputs
        return given, [to_buffer(self.value_of(tensor, given), tensor) for tensor in inputs]


@dataclass(frozen=True)
class LoadOptions:
    custom_ops: CustomOps
    qnn_dir: str | None = None
    threads: int = 0
    skip_data_check: bool = False
    skip_input_check: bool = False
    power: int = 0
    soc: str | None = None


def _convert_pte(pte: Path, program: Path, options: LoadOptions) -> Path:
    """Compiles a .pte to a temporary program, since the runtime loads only .hxp files."""
    keywords = {"output": program, "threads": options.threads or None, "qnn": options.qnn_dir, "no_verify": True}
    config = Config("compile", [pte], keywords)
    for message in invoke_for_report(lib.hx_config_compile, config.pointer, options.custom_ops.pointer)["warnings"]:
        warn(message)
    return program


class Loaded:
    """An hx_program, which any number of sessions share."""

    def __init__(self, path: Path, options: LoadOptions) -> None:
        self.options = options
        self.handle = Owned(_c.hx_program, lib.hx_program_destroy, needs=options.custom_ops)
        program = self.handle.pointer
        with Scratch() if is_pte(path) else nullcontext() as scratch:
            runnable = _convert_pte(path, scratch.new("converted", ".hxp"), options) if scratch else path
            struct = _c.sized(
                _c.hx_load_options,
                host=HOST,
                qnn_dir=options.qnn_dir and os.fsencode(options.qnn_dir),
                custom_ops=options.custom_ops.pointer,
                skip_data_check=options.skip_data_check,
                skip_input_check=options.skip_input_check,
                soc=options.soc and options.soc.encode(),
            )
            invoke(lib.hx_program_load_file, os.fsencode(runnable), struct, program)
        if options.power:
            invoke(lib.hx_program_set_power, program, options.power)
        methods = enumerate(each(lib.hx_program_method, program))
        signatures = [Signature(i, info.contents, lib.hx_program_padding(program, i)) for i, info in methods]
        self.signatures = {signature.name: signature for signature in signatures}
        self.variables = {tensor.name: tensor for tensor in map(describe, each(lib.hx_program_variable, program))}
        self.trainable = {name for name, tensor in self.variables.items() if tensor._flags & _c.HX_TENSOR_TRAINABLE}
        # The methods among which a call of the program itself chooses.
        self.candidates = [each for each in signatures if not (self.trainable and each.name == "train")]
        self.engine: int = lib.hx_program_engine(program)
        self.calls_back = self.engine == _c.HX_ENGINE_EMULATOR or options.custom_ops.calls_back


class Session:
    """An hx_session, which one thread uses at a time. Hold `lock` to keep other threads out across several calls."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded, self.process = loaded, os.getpid()
        self.handle = Owned(_c.hx_session, lib.hx_session_destroy, needs=loaded.handle)
        options = _c.sized(_c.hx_session_options, threads=loaded.options.threads)
        invoke(lib.hx_session_create, loaded.handle.pointer, options, self.handle.pointer)
        self.has_own_weights = False  # true once training or load_state_dict has changed the weights
        self.seed, self._clone_count = 0, 0
        self.optimizer_state: dict[str, np.ndarray] = {}
        self.trained_rows = 0
        self.lock = threading.RLock()
        self._is_running = False
        self.generator: Any = None  # an hx_generator, once text has been generated
        self.last_call_generated = False  # if so, the KV cache is as the generator left it
        # Only a run on the CPU, with no Python kernel, never calls back into Python, not even to log a warning.
        self._direct_calls = {
            each: DirectCall(self.handle.pointer, each.index, each.inputs, each.outputs)
            for each in loaded.signatures.values()
            if loaded.engine == _c.HX_ENGINE_CPU and not loaded.calls_back and not each.padding
            if can_call_directly(each.inputs, each.outputs)
        }

    def invoke(self, function: Any, *arguments: Any, calls_back: bool = False) -> None:
        """Calls a function that uses the session."""
        with self.lock:
            if self._is_running:
                raise bad_argument("a program cannot be used from inside its own call: give the kernel a clone")
            try:
                self._is_running, self.last_call_generated = True, False
                invoke(function, *arguments, calls_back=calls_back)
            finally:
                self._is_running = False

    def call(self, signature: Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Binds the arguments and runs the method, directly if it can."""
        if direct := self._direct_calls.get(signature):
            is_in_order = not kwargs and signature.parameters.are_inputs and len(args) == len(signature.inputs)
            values, done = args if is_in_order else signature.in_order(args, kwargs), None
            with self.lock:
                if values is not None and not self._is_running:
                    try:
                        self._is_running, self.last_call_generated = True, False
                        done = direct.run(values)
                    finally:
                        self._is_running = False
            if done:
                return signature.results.build(*done)
        return self.run(signature, *signature.bind(args, kwargs))

    def run(self, signature: Signature, given: dict[str, Any], inputs: list[np.ndarray]) -> Any:
        function, tensors, which = lib.hx_session_run, signature.outputs, [signature.index]
        if padding := signature.padding:
            length = padding.length_of(given)
            function, tensors, which = lib.hx_session_run_padded, padding.outputs_at(length), [signature.index, length]
        buffers = [new_buffer(tensor) for tensor in tensors]
        outputs = as_structs(_c.hx_output, buffers)
        arguments = (*which, as_structs(_c.hx_input, inputs), len(inputs), outputs, len(outputs))
        self.invoke(function, self.handle.pointer, *arguments, calls_back=self.loaded.calls_back)

        as_torch, results = any(map(is_torch, given.values())), []
        for tensor, buffer, output in zip(tensors, buffers, outputs, strict=True):
            if not tensor._flags & _c.HX_TENSOR_UPDATED_INPUT:
                results.append(from_buffer(trimmed(buffer, tensor, output.length), tensor, as_torch))
            elif is_torch(target := given.get(tensor.name)):
                with sys.modules["torch"].no_grad():
                    target.copy_(from_buffer(buffer, tensor, True))  # type: ignore[union-attr]
            elif target is not None:
                target[...] = from_buffer(buffer, tensor)
        return signature.results.build(results, as_torch)

    def set_seed(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
            raise bad_argument(f"the seed is {seed!r}: give an integer from 0 to 2**64 - 1")
        self.invoke(lambda _error: lib.hx_session_set_seed(self.handle.pointer, int(seed)) or _c.HX_OK)
        self.seed, self._clone_count = int(seed), 0

    def reset_state(self) -> None:
        self.invoke(lambda _error: lib.hx_session_reset_state(self.handle.pointer) or _c.HX_OK)

    def _transfer(self, function: Any, buffers: Mapping[str, np.ndarray]) -> None:
        with self.lock:
            for name, buffer in buffers.items():
                self.invoke(function, self.handle.pointer, name.encode(), buffer.ctypes.data, buffer.nbytes)

    def get_variables(self) -> dict[str, np.ndarray]:
        buffers = {name: new_buffer(tensor) for name, tensor in self.loaded.variables.items()}
        self._transfer(lib.hx_session_get_variable, buffers)
        return {name: from_buffer(buffer, self.loaded.variables[name]) for name, buffer in buffers.items()}

    def set_variables(self, values: Mapping[str, Any], strict: bool) -> None:
        """Sets the given variables. If any name or value is wrong, none is set."""
        known = self.loaded.variables
        for name in (name for name in values if strict and name not in known):
            raise InputError(
                f"the program has no state or trainable parameter called {name!r}{suggestion(name, known) or '.'} "
                "Any other weight is replaced by compile(weights=...), or passed over with strict=False"
            )
        buffers = {name: to_buffer(value, known[name]) for name, value in values.items() if name in known}
        self._transfer(lib.hx_session_set_variable, buffers)
        self.has_own_weights |= not self.loaded.trainable.isdisjoint(buffers)

    def save_variables(self, path: StrPath, private_as: list[Path]) -> None:
        self.invoke(lib.hx_session_save_variables, self.handle.pointer, os.fsencode(path), path_list(private_as))

    def save_program(self, source: Path, path: StrPath, private_as: list[Path]) -> None:
        paths = (os.fsencode(source), os.fsencode(path), path_list(private_as))
        self.invoke(lib.hx_session_save_program, self.handle.pointer, *paths)

    def _copy(self, loaded: Loaded, seed: int) -> Session:
        twin = Session(loaded)
        twin.set_variables(self.get_variables(), strict=True)
        twin.set_seed(seed)
        twin.has_own_weights, twin.optimizer_state = self.has_own_weights, self.optimizer_state
        return twin

    def clone(self) -> Session:
        """Each clone has its own seed, which follows from this session's and from the number of clones before it."""
        with self.lock:
            self._clone_count += 1
            digest = hashlib.sha256(f"{self.seed} {self._clone_count}".encode()).digest()
            return self._copy(self.loaded, int.from_bytes(digest[:8]))

    def after_fork(self, path: Path) -> Session:
        """Makes a new session in a forked child, which inherits the variables but not the threads or the QNN worker."""
        self.lock, self._is_running = threading.RLock(), False
        return self._copy(Loaded(path, self.loaded.options), self.seed)
