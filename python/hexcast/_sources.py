"""What the library compiles from, as files: the models, their replacement weights and their custom ops' bodies."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hexcast import _c, _options
from hexcast._calls import HOST, invoke_for_report
from hexcast._errors import Error, bad_argument, warn
from hexcast._files import Scratch, StrPath, is_path, write_tensors
from hexcast._kernels import CustomOps, op_name
from hexcast._trees import Parameters


def describe_file(path: StrPath, qnn: StrPath | None = None, soc: str | None = None, **members: Any) -> dict[str, Any]:
    members["soc"] = None if soc is None else _options.c_text("soc", soc)
    folder = _options.qnn_folder(qnn)
    options = _c.sized(_c.hx_inspect_options, host=HOST, qnn_dir=folder and os.fsencode(folder), **members)
    return invoke_for_report(_c.lib.hx_inspect, _options.c_text("the path", path), options)


def _split_arguments(inputs: Any, keywords: Mapping[str, Any] | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), {**inputs, **(keywords or {})}
    return () if inputs is None else tuple(inputs) if type(inputs) in (tuple, list) else (inputs,), dict(keywords or {})


class Sources:
    """The input files of a compile, which a program keeps for `compare`. Temporary files last as long as this
    object."""

    def __init__(self) -> None:
        self.scratch = Scratch()
        self.exports: Scratch | None = None  # the folder that holds the models, if `from_pretrained` made them
        self.models: dict[str | None, Path] = {}  # by method; None leaves the naming to the library
        self.weights: Path | None = None
        self.bodies: list[str] = []  # each "OP=BODY.pt2"
        self.torch_kernels: dict[str, Any] = {}  # custom ops that could not be exported, and so run in Python
        self.flags: dict[str, Any] = {}  # the compile's cache options, which `compare` reuses
        self._examples: dict[str | None, tuple[tuple[Any, ...], dict[str, Any]]] = {}

    def _save(self, exported: Any, stem: str) -> Path:
        from hexcast import _export

        path = self.scratch.new(stem, ".pt2")
        _export.save(exported, path)
        return path

    def _save_onnx(self, model: Any) -> Path | None:
        """Writes an onnx.ModelProto or a torch.onnx.ONNXProgram. Returns None for any other model."""
        kind = type(model).__name__
        if kind not in ("ModelProto", "ONNXProgram"):
            return None
        path = self.scratch.new("model", ".onnx")
        if kind == "ONNXProgram":
            model.save(path, external_data=True)
        else:
            path.write_bytes(model.SerializeToString())
        return path

    def add_model(
        self, method: str | None, model: Any, inputs: Any = None, keywords: Any = None, dynamic_shapes: Any = None
    ) -> None:
        args, kwargs = _split_arguments(inputs, keywords)
        if not is_path(model):
            model = self._save_onnx(model) or model
        if not is_path(model):
            from hexcast import _export

            if not _export.is_exported(model):
                model = _export.export(model, args, kwargs, dynamic_shapes)
                args, kwargs, dynamic_shapes = (), {}, None
        if dynamic_shapes is not None:
            raise bad_argument("the model is exported already, so it is too late for dynamic_shapes")
        if args or kwargs:
            self._examples[method] = (args, kwargs)
        if is_path(model):
            self.models[method] = Path(model).absolute()
        else:
            self.models[method] = self._save(model, "model")

    def paths(self) -> list[object]:
        """Every file that the compile reads, as PATH or NAME=PATH."""
        return [*self.models.values(), self.weights, *self.bodies]

    def take_examples(self, custom_ops: CustomOps) -> dict[str | None, dict[str, Any]]:
        """Returns and forgets the example tensors given with already exported models, by method and then by input
        name."""
        examples, self._examples = self._examples, {}
        return {method: self.parameters(method, custom_ops).bind(*call) for method, call in examples.items()}

    def set_weights(self, weights: StrPath | Mapping[str, Any] | None) -> None:
        if isinstance(weights, Mapping):
            self.weights = self.scratch.new("weights", ".safetensors")
            write_tensors(self.weights, weights)
        elif weights is not None:
            self.weights = Path(weights).absolute()

    def _bodies_of(self, op: str, function: Any) -> list[Path]:
        from hexcast import _export

        models = dict.fromkeys(self.models.values())
        calls = [call for path in models for call in describe_file(path, calls_of=op.encode())["calls"]]
        paths = [self._save(body, "body") for body in _export.export_bodies(function, calls)]
        for refusal in (refusal for path in paths for refusal in describe_file(path)["unsupported"]):
            raise Error(f"{refusal['op']}: {refusal['reason']}", "unsupported")
        return paths

    def _define(self, op: str, definition: Any) -> None:
        if is_path(definition):
            self.bodies.append(f"{op}={Path(definition).absolute()}")
            return
        from hexcast import _export

        if _export.is_exported(definition):
            self._define(op, self._save(definition, "body"))
            return
        if not callable(definition):
            raise bad_argument(f"{op} is defined by a function, an ExportedProgram or a path, not {definition!r}")
        try:
            paths = self._bodies_of(op, definition)
        except Exception as error:  # tracing runs the user's code, and can raise anything
            cause = f"{type(error).__name__}: {str(error).strip().partition(os.linesep)[0]}"
            warn(f"{op} runs in Python on the CPU, and `load` will need it too: it does not export as a body ({cause})")
            self.torch_kernels[op] = definition
            return
        if not paths:
            warn(f"{op} is defined, but the model never calls it")
        self.bodies += [f"{op}={path}" for path in paths]

    def define_ops(self, definitions: Any) -> None:
        """Adds the definitions of custom ops. Call it after the models are added, since their calls give the shapes."""
        if isinstance(definitions, Mapping):
            for op, given in definitions.items():
                for definition in given if isinstance(given, tuple | list) else [given]:
                    self._define(op_name(op), definition)
        else:
            self.bodies += _options.listed(definitions)

    def parameters(self, method: str | None, custom_ops: CustomOps) -> Parameters:
        """The parameters of a method's model. If `method` names no model, all models must take the same arguments."""
        paths = [self.models[method]] if method in self.models else self.models.values()
        bodies, found = _options.c_strings("define_op", self.bodies), {}
        for path in paths:
            described = describe_file(path, op_bodies=bodies, custom_ops=custom_ops.pointer)["methods"][0]
            found[described.get("input_tree")] = [tensor["name"] for tensor in described.get("inputs", [])]
        if len(found) > 1:
            raise bad_argument(f"the methods take different arguments: give data as a dict by {list(self.models)}")
        return Parameters(*found.popitem())
