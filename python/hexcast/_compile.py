"""`hexcast compile` and `hexcast inspect`, as functions."""

import ctypes
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hexcast import _c, _options
from hexcast._calls import Progress, invoke_for_report
from hexcast._command import run_command
from hexcast._data import Data, data_paths, paths_in
from hexcast._errors import AccuracyError, bad_argument, warn
from hexcast._files import HeldFile, Scratch, StrPath, check_output, save_bytes
from hexcast._kernels import CustomOps, Plugins
from hexcast._options import Repeated, also, choice, count, listed, positive, strings, switch, text
from hexcast._program import Program
from hexcast._session import LoadOptions
from hexcast._sources import Sources, describe_file
from hexcast._tensors import to_array

_MOST_NODES_NAMED = 5

# The keywords that go straight to a member of hx_compile_options.
_PLAIN: dict[str, tuple[str, _options.Converter]] = {
    "output": ("output_path", text),
    "threads": ("threads", count),
    "soc": ("soc", text),
    "soc_id": ("soc_id", count),
    "htp_version": ("htp_version", count),
    "vtcm_mb": ("vtcm_mb", count),
    "shape": ("shapes", strings),
    "skip_op": ("skip_ops", strings),
    "skip_node": ("skip_nodes", strings),
    "require_npu": ("require_npu", switch),
    "cpu_twin": ("cpu_twin", switch),
    "weight_sharing": ("weight_sharing", choice(_c.HX_SHARING)),
    "prepare_timeout": ("prepare_timeout_s", positive),
    "emulator_budget": ("emulator_budget_s", positive),
    "cache_dir": ("cache_dir", text),
    "no_cache": ("no_cache", switch),
    "precision": ("precision", choice(_c.HX_PRECISION)),
    "calib": ("calibration_paths", strings),
    "range_method": ("range_method", choice(_c.HX_RANGE)),
    "weight_block": ("weight_block", also("channel", -1, count)),
    "pin": ("pins", strings),
    "input": ("input_paths", strings),
    "min_sqnr": ("min_sqnr", strings),
    "no_verify": ("no_verify", switch),
    "holdout": ("holdout", count),
    "weights": ("weights_path", text),
    "train": ("trainable", strings),
    "loss": ("loss", choice(_c.HX_LOSS)),
    "define_op": ("op_bodies", strings),
    "qnn_op": ("qnn_ops", strings),
    "state": ("states", strings),
    "capacity": ("capacities", strings),
    "frame_input": ("frame_inputs", strings),
}
# Those that hold Python objects until the model has been exported.
_WRITTEN_FIRST = ("calib", "input", "weights", "define_op")


def _gather_sources(model: Any, examples: Sequence[Any], flags: Mapping[str, Any]) -> Sources:
    sources = Sources()
    if not isinstance(model, Mapping):
        sources.add_model(None, model, *examples)
    else:
        for part in examples:
            if part is not None and not (isinstance(part, Mapping) and set(part) <= set(model)):
                raise bad_argument(f"with several methods, give examples and dynamic shapes as dicts by {list(model)}")
        for method, each in model.items():
            sources.add_model(method, each, *((part or {}).get(method) for part in examples))
    sources.set_weights(flags["weights"])
    sources.define_ops(flags["define_op"])
    return sources


def _apply_examples(flags: dict[str, Any], examples: Mapping[str | None, Mapping[str, Any]]) -> None:
    """They do for an exported model what they would have done in its export, unless a keyword says otherwise."""
    if flags["shape"] or not examples:
        return
    for method, tensors in examples.items():
        shapes = {name: shape for name, value in tensors.items() if (shape := to_array(value, name).shape)}
        flags["shape"] += _options.listed_shapes({method: shapes} if method else shapes)
    if flags["input"] is None and flags["calib"] is None and not flags["frame_input"]:
        flags["input"] = examples.get(None, examples)


def _method_names(sources: Sources, shapes: list[str]) -> set[str]:
    """Those that data may name. An input with several shapes makes forward_0, forward_1 and so on."""
    stems = {method or "forward" for method in sources.models} | {s.partition(":")[0] for s in shapes if ":" in s}
    return stems | {f"{stem}_{repeat}" for stem in stems for repeat in range(len(shapes))}


def _compile_here(sources: Sources, flags: Mapping[str, Any], options: LoadOptions, progress: Any) -> dict[str, Any]:
    models = [
        ctypes.pointer(_c.sized(_c.hx_model, path=os.fsencode(path), method=method and method.encode()))
        for method, path in sources.models.items()
    ]
    struct = _c.sized(
        _c.hx_compile_options,
        models=(ctypes.POINTER(_c.hx_model) * len(models))(*models),
        model_count=len(models),
        images=_options.image_options(flags),
        **options.common_members(),
        **_options.members(flags, _PLAIN),
    )
    return invoke_for_report(_c.lib.hx_compile, struct, progress=progress, verbose=bool(flags["verbose"]))


def _compile_for_device(sources: Sources, flags: Mapping[str, Any], options: LoadOptions) -> dict[str, Any]:
    if options.custom_ops.calls_back:
        raise bad_argument("a device cannot run kernels that are written in Python: name the chip with soc=")
    config = {name.replace("_", "-"): value for name, value in flags.items()}
    config |= {"plugin": options.custom_ops.libraries, "qnn": options.qnn_dir and os.fsdecode(options.qnn_dir)}
    words = [f"{method}={path}" if method else str(path) for method, path in sources.models.items()]
    given = {name: value for name, value in config.items() if value not in (None, [])}
    return run_command(["compile", *words], given, sources.scratch.new("config", ".json"))


def _warn_of_cpu_nodes(report: Mapping[str, Any]) -> None:
    nodes = [node for node in report["cpu_nodes"] if node["code"] != "skipped"]
    if not report["soc"] or not nodes:
        return
    lines = [f"\n  {n['name']} ({n['op']}){n['source'] and ' at '}{n['source']}: {n['reason']}" for n in nodes]
    rest = "\n  and more, which program.report['cpu_nodes'] lists" if len(nodes) > _MOST_NODES_NAMED else ""
    warn(
        f"{len(nodes)} {'node runs' if len(nodes) == 1 else 'nodes run'} on the CPU, leaving "
        f"{report['npu_mac_share']:.1%} of MACs on the NPU:{''.join(lines[:_MOST_NODES_NAMED])}{rest}"
    )


def _save_config(report: Mapping[str, Any], path: StrPath) -> None:
    if "config" not in report:
        warn(f"{path} is not written: only precision='auto' chooses")
        return
    save_bytes(path, np.frombuffer(json.dumps(report["config"], indent=2).encode() + b"\n", np.uint8))


def _check_outputs(model: Any, flags: Mapping[str, Any], config: Any) -> None:
    """Before the export, which takes time. As with the command, `save_config` may update `config`."""
    read = paths_in([model, *(flags[name] for name in (*_WRITTEN_FIRST, "plugin", "op_package"))])
    if flags["output"] is not None:
        check_output(flags["output"], [*read, config])
    if flags["save_config"] is not None:
        check_output(flags["save_config"], [*read, flags["output"]])


def _settle(flags: dict[str, Any], config: Any) -> dict[str, Any]:
    """The flags with the config's, checked as far as they can be before the export, which takes time."""
    flags = _options.with_config(flags, config)
    flags["shape"] = _options.listed_shapes(flags["shape"])
    for name, (_, converter) in _PLAIN.items():
        if converter is strings and name not in _WRITTEN_FIRST:
            flags[name] = listed(flags[name])
    _options.members({name: value for name, value in flags.items() if name not in _WRITTEN_FIRST}, _PLAIN)
    for name in ("mean", "std"):  # as lists, which a config can hold
        flags[name] = None if flags[name] is None else _options.checked(name, flags[name], _options.channels)
    _options.image_options(flags)
    return flags


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    output: StrPath | None = None,
    soc: str | None = None,
    precision: Literal["fp32", "fp16", "w8a8", "w8a16", "w4a16", "auto"] | None = None,
    calibration: Data = None,
    input: Data = None,
    min_sqnr: Repeated | None = None,
    no_verify: bool | None = None,
    shape: Repeated | None = None,
    state: Repeated | None = None,
    capacity: Repeated | None = None,
    frame_input: Repeated | None = None,
    weights: Mapping[str, Any] | StrPath | None = None,
    train: Repeated | None = None,
    loss: Literal["mse", "cross-entropy", "model"] | None = None,
    define_op: Repeated | None = None,
    plugin: Plugins = None,
    op_package: Repeated | None = None,
    qnn_op: Repeated | None = None,
    skip_op: Repeated | None = None,
    skip_node: Repeated | None = None,
    require_npu: bool | None = None,
    cpu_twin: bool | None = None,
    soc_id: int | None = None,
    htp_version: int | None = None,
    vtcm_mb: int | None = None,
    weight_sharing: Literal["auto", "always", "never"] | None = None,
    prepare_timeout: float | None = None,
    emulator_budget: float | None = None,
    cache_dir: StrPath | None = None,
    no_cache: bool | None = None,
    range_method: Literal["minmax", "percentile", "mse"] | None = None,
    weight_block: int | Literal["channel"] | None = None,
    pin: Repeated | None = None,
    holdout: int | None = None,
    save_config: StrPath | None = None,
    fit: Literal["crop", "stretch", "letterbox"] | None = None,
    fill: int | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    resize: int | None = None,
    crop: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    device: str | None = None,
    adb_server: str | None = None,
    device_dir: str | None = None,
    threads: int | None = None,
    qnn: StrPath | None = None,
    config: Mapping[str, Any] | StrPath | None = None,
    verbose: bool | None = None,
    progress: Progress | None = None,
) -> Program:
    """Compiles a model, checks the result against the reference, and returns it.

    `model` is a module, a function or a module's method, which is exported with `example_inputs`, `example_kwargs` and
    `dynamic_shapes`; or an ExportedProgram; or the path of a .pt2. For several methods, give each of those as a dict by
    the methods' names.

    The other keywords are the flags of `hexcast compile`, with `calibration` for `--calib`. Where a flag takes a file
    of tensors, the keyword also takes tensors, or any iterable of batches. `define_op` and `plugin` also take
    functions. `progress(step, done, total)` is called as the work goes on.

    An output that scores under `min_sqnr` raises AccuracyError. The default is 30 dB, or 20 dB if the program is
    quantized. Nodes that are left on the CPU give a HexcastWarning.
    """
    flags = dict(locals())
    for name in ("model", "example_inputs", "example_kwargs", "dynamic_shapes", "config", "progress"):
        del flags[name]
    flags["calib"] = flags.pop("calibration")
    flags = _settle(flags, config)
    _check_outputs(model, flags, config)
    config_path = flags.pop("save_config")

    sources = _gather_sources(model, (example_inputs, example_kwargs, dynamic_shapes), flags)
    custom_ops = CustomOps(flags["plugin"], flags["op_package"], sources.torch_kernels)
    options = LoadOptions(
        custom_ops, _options.qnn_folder(flags["qnn"]), count(flags["threads"]) if flags["threads"] else 0
    )
    _apply_examples(flags, sources.take_examples(custom_ops))
    flags |= {"weights": sources.weights, "define_op": sources.bodies}
    flags["output"] = flags["output"] or sources.scratch.new("program", ".hxp")
    with Scratch() as batches, batches.unnamed_in_errors(), sources.scratch.unnamed_in_errors():
        methods = _method_names(sources, flags["shape"])
        for name, label in (("calib", "calibration"), ("input", "input")):
            flags[name] = data_paths(flags[name], label, methods, lambda m: sources.parameters(m, custom_ops), batches)
        if any(flags[name] for name in ("device", "adb_server", "device_dir")) or str(flags["soc"]).lower() == "auto":
            report = _compile_for_device(sources, flags, options)
        else:
            report = _compile_here(sources, flags, options, progress)

    sources.flags = {name: flags[name] for name in ("cache_dir", "no_cache")}
    program = Program(HeldFile(flags["output"]), options, report, sources)
    if config_path is not None:
        _save_config(report, config_path)
    for message in report["warnings"]:
        warn(message.replace(f"{sources.scratch.path}/", ""))
    _warn_of_cpu_nodes(report)
    if report["missed"]:
        error = AccuracyError("; ".join(report["missed"]), "missed_threshold")
        error.program = program
        raise error
    return program


def inspect(
    path: StrPath,
    *,
    graph: bool = False,
    shape: Repeated | None = None,
    define_op: Repeated | None = None,
    plugin: Plugins = None,
    qnn: StrPath | None = None,
) -> dict[str, Any]:
    """What `hexcast inspect --json` prints for a .pt2, a .pte or a program."""
    sources = Sources()
    sources.add_model(None, Path(path))
    sources.define_ops(define_op)
    return describe_file(
        path,
        qnn,
        graph_text=graph,
        shapes=strings(_options.listed_shapes(shape)),
        op_bodies=strings(sources.bodies),
        custom_ops=CustomOps(plugin, None, sources.torch_kernels).pointer,
    )
