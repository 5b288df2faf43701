"""`hexcast compile`, `extract` and `inspect`, as functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from hexcast import _c
from hexcast._calls import HOST, Progress, invoke, invoke_for_report
from hexcast._command import run_command
from hexcast._data import Data, data_paths, paths_in
from hexcast._errors import bad_argument, warn
from hexcast._files import HeldFile, Scratch, StrPath, is_path
from hexcast._kernels import CustomOps, Plugins
from hexcast._options import Config, Repeated, c_strings, c_text, listed_shapes, qnn_folder
from hexcast._program import AccuracyError, Program
from hexcast._session import LoadOptions
from hexcast._sources import Sources, describe_file
from hexcast._tensors import to_array

_MOST_NODES_NAMED = 5

# Keywords that may hold tensors or functions. Those are written to files before the library sees them.
_OBJECT_KEYWORDS = ("calib", "input", "qat_data", "weights", "define_op", "plugin")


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
    """Uses the examples given with an already exported model as default shapes, and as the default data to verify
    on."""
    if flags["shape"] or not examples:
        return
    for method, tensors in examples.items():
        shapes = {name: shape for name, value in tensors.items() if (shape := to_array(value, name).shape)}
        flags["shape"] += listed_shapes({method: shapes} if method else shapes)
    if flags["input"] is None and flags["calib"] is None and not flags["frame-input"] and not flags["port"]:
        flags["input"] = examples.get(None, examples)


def _method_names(sources: Sources, shapes: list[str]) -> set[str]:
    """The method names that data may be keyed by. An input with several shapes makes forward_0, forward_1 and so on."""
    stems = {method or "forward" for method in sources.models} | {s.partition(":")[0] for s in shapes if ":" in s}
    return stems | {f"{stem}_{repeat}" for stem in stems for repeat in range(len(shapes))}


def _parse(model: Any, keywords: Mapping[str, Any], config: Any) -> Config:
    """Has the library check the options and the output paths before the export, which is slow."""
    early = dict(keywords)
    for name in _OBJECT_KEYWORDS:
        if keywords[name] is not None:
            early[name] = paths_in([keywords[name]])
    early["weights"] = keywords["weights"] if is_path(keywords["weights"]) else None
    early["shape"] = None if keywords["shape"] is None else listed_shapes(keywords["shape"])
    return Config("compile", paths_in([model]), early, config if isinstance(config, Mapping) else {"config": config})


def _run_compiler(config: Config, models: list[str], custom_ops: CustomOps, progress: Any) -> dict[str, Any]:
    verbose = config.is_on("verbose")
    if not config.value("device") and "auto" not in map(str.lower, config.values("soc")):
        arguments = (config.pointer, custom_ops.pointer)
        return invoke_for_report(_c.lib.hx_config_compile, *arguments, progress=progress, verbose=verbose)
    if custom_ops.calls_back:
        raise bad_argument("a device cannot run kernels that are written in Python: name the chip with soc=")
    flags = [f"--{name}={value}" for name, value in config.options if name != "config"]
    return run_command(["compile", *models, *flags], verbose)


def _warn_of_cpu_nodes(report: Mapping[str, Any], prefix: str) -> None:
    nodes = [node for node in report["cpu_nodes"] if node["code"] != "skipped"]
    if not report["soc"] or not nodes:
        return
    lines = [f"\n  {n['name']} ({n['op']}){n['source'] and ' at '}{n['source']}: {n['reason']}" for n in nodes]
    rest = "\n  and more, which program.report['cpu_nodes'] lists" if len(nodes) > _MOST_NODES_NAMED else ""
    warn(
        f"{prefix}{len(nodes)} {'node runs' if len(nodes) == 1 else 'nodes run'} on the CPU, leaving "
        f"{report['npu_mac_share']:.1%} of MACs on the NPU:{''.join(lines[:_MOST_NODES_NAMED])}{rest}"
    )


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    output: StrPath | None = None,
    soc: str | Sequence[str] | None = None,
    precision: Literal["fp32", "fp16", "w8a8", "w8a16", "w4a16", "w16a16", "auto"] | None = None,
    calibration: Data = None,
    input: Data = None,
    min_sqnr: Repeated | None = None,
    logits: Repeated | None = None,
    max_kl: float | None = None,
    no_verify: bool | None = None,
    shape: Repeated | None = None,
    state: Repeated | None = None,
    pad: Repeated | None = None,
    capacity: Repeated | None = None,
    frame_input: Repeated | None = None,
    port: Repeated | None = None,
    attach: Repeated | None = None,
    weights: Mapping[str, Any] | StrPath | None = None,
    train: Repeated | None = None,
    loss: Literal["mse", "cross-entropy", "model"] | None = None,
    classes: StrPath | None = None,
    define_op: Repeated | None = None,
    plugin: Plugins = None,
    op_package: Repeated | None = None,
    qnn_op: Repeated | None = None,
    skip_op: Repeated | None = None,
    skip_node: Repeated | None = None,
    lowering: Repeated | None = None,
    tune: float | None = None,
    no_estimate: bool | None = None,
    require_npu: bool | None = None,
    cpu_twin: bool | None = None,
    soc_id: int | None = None,
    htp_version: int | None = None,
    vtcm_mb: int | None = None,
    weight_sharing: Literal["auto", "always", "never"] | None = None,
    partition_mb: int | None = None,
    attention_lengths: int | None = None,
    prepare_timeout: float | None = None,
    emulator_budget: float | None = None,
    cache_dir: StrPath | None = None,
    no_cache: bool | None = None,
    range_method: Literal["minmax", "percentile", "mse"] | None = None,
    weight_block: int | Literal["channel"] | None = None,
    pin: Repeated | None = None,
    encodings: StrPath | None = None,
    holdout: int | None = None,
    qat: bool | None = None,
    qat_data: Data = None,
    qat_steps: int | None = None,
    save_config: StrPath | None = None,
    fit: Literal["crop", "stretch", "letterbox"] | None = None,
    fill: int | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    interpolation: Literal["bilinear", "bicubic"] | None = None,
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
    """Compiles a model, checks the program against the exported graph, and returns it.

    `model` is a module, a function or a module's method, which is exported with `example_inputs`, `example_kwargs` and
    `dynamic_shapes`; or an ExportedProgram, ModelProto or ONNXProgram; or the path of a .pt2 or an .onnx. For several
    methods, `model` and those three arguments are dicts, keyed by the methods' names.

    The other keywords are the flags of `hexcast compile`, with `calibration` for `--calib`. Where a flag takes a file
    of tensors, the keyword also takes tensors, or any iterable of batches. `define_op` and `plugin` also take
    functions. `progress(step, done, total)` is called as the work goes on.

    An output that scores under `min_sqnr` raises AccuracyError. The default is 30 dB, or 20 dB if the program is
    quantized. An output that `logits` names must instead have a KL divergence under `max_kl`. Nodes that are left on
    the CPU give a HexcastWarning.
    """
    flags = dict(locals())
    for name in ("model", "example_inputs", "example_kwargs", "dynamic_shapes", "config", "progress"):
        del flags[name]
    flags["calib"] = flags.pop("calibration")
    parsed = _parse(model, flags, config)
    files: dict[str, Any] = {name: parsed.values(name) for name in ("shape", "frame-input", "port")}
    for name in _OBJECT_KEYWORDS:  # the keyword's own objects, or else the paths in the config
        files[name] = (parsed.values(name.replace("_", "-")) or None) if flags[name] is None else flags[name]
    files["weights"] = parsed.value("weights") if weights is None else weights

    sources = _gather_sources(model, (example_inputs, example_kwargs, dynamic_shapes), files)
    custom_ops = CustomOps(files["plugin"], parsed.values("op-package"), sources.torch_kernels)
    options = LoadOptions(custom_ops, qnn_folder(parsed.value("qnn")), parsed.count("threads"))
    _apply_examples(files, sources.take_examples(custom_ops))
    files |= {"weights": sources.weights, "define_op": sources.bodies, "plugin": custom_ops.libraries}
    files |= {"output": parsed.value("output") or sources.scratch.new("program", ".hxp"), "qnn": options.qnn_dir}
    with Scratch() as batches, batches.unnamed_in_errors(), sources.scratch.unnamed_in_errors():
        methods = _method_names(sources, files["shape"])
        trains_now = parsed.is_on("qat") or parsed.count("qat-steps")
        labelled = "qat_data" if files["qat_data"] is not None else "calib" if trains_now else None
        for name, label in (("calib", "calibration"), ("input", "input"), ("qat_data", "qat_data")):
            has_target = name == labelled and bool(parsed.value("loss"))
            files[name] = data_paths(
                files[name], label, methods, lambda m: sources.parameters(m, custom_ops), batches, has_target
            )
        models = [f"{method}={path}" if method else str(path) for method, path in sources.models.items()]
        report = _run_compiler(Config("compile", models, files, *parsed.layers), models, custom_ops, progress)

    sources.flags = {name: parsed.value(name) for name in ("cache-dir", "no-cache")}
    program = Program(HeldFile(files["output"]), options, report, sources)
    for message in report["warnings"]:
        warn(message.replace(f"{sources.scratch.path}/", ""))
    for part in report.get("parts", [report]):
        _warn_of_cpu_nodes(part, "" if part is report else f"for {part['soc']}: ")
    if report["missed"]:
        error = AccuracyError("; ".join(report["missed"]), "missed_threshold")
        error.program = program
        raise error
    return program


def extract(path: StrPath, soc: str, output: StrPath) -> None:
    """Writes the part of a program that the chip `soc` would run, as a program of its own."""
    invoke(_c.lib.hx_extract, HOST, c_text("the path", path), c_text("soc", soc), c_text("output", output))


def inspect(
    path: StrPath,
    *,
    graph: bool = False,
    soc: str | None = None,
    shape: Repeated | None = None,
    define_op: Repeated | None = None,
    plugin: Plugins = None,
    qnn: StrPath | None = None,
) -> dict[str, Any]:
    """What `hexcast inspect --json` prints for a .pt2, an .onnx, a .pte or a program."""
    sources = Sources()
    sources.add_model(None, Path(path))
    sources.define_ops(define_op)
    return describe_file(
        path,
        qnn,
        soc,
        graph_text=graph,
        shapes=c_strings("shape", listed_shapes(shape)),
        op_bodies=c_strings("define_op", sources.bodies),
        custom_ops=CustomOps(plugin, None, sources.torch_kernels).pointer,
    )
