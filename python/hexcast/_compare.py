"""`hexcast compare`, as a function."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hexcast import _c
from hexcast._calls import Progress, callback, invoke_for_report
from hexcast._data import Data, data_paths
from hexcast._errors import bad_argument, warn
from hexcast._files import Scratch, StrPath
from hexcast._options import Config, Repeated
from hexcast._program import Program
from hexcast._sources import Sources
from hexcast._tensors import buffer_at, describe

Metric = Callable[[np.ndarray, np.ndarray], Any]


class Comparison(list[dict[str, Any]]):
    """A row for each tensor that was compared, as `pandas.DataFrame` takes them. A notebook shows the report page."""

    def __init__(self, report: dict[str, Any], page: str) -> None:
        super().__init__(report.get("nodes", []))
        self.report = report
        """What `hexcast compare --json` prints."""
        self.ranking: list[dict[str, Any]] = report["ranking"]["layers"] if report["ranking"] else []
        """The layers, by their shares of the error at the outputs, the largest first."""
        self.fix: dict[str, Any] | None = report["fix"]
        """If an output misses `min_sqnr`: a `config` for `compile` that helped in a trial."""
        self.first_bad: str | None = report["first_bad"]
        """The name of the first node that fails."""
        self.passed: bool = all(output["passed"] for method in report["methods"] for output in method["outputs"])
        """Whether every output meets `min_sqnr`."""
        self._page = page

    def __repr__(self) -> str:
        engine = self.report["measured_on"].replace("cpu", "CPU")
        findings = list(self.report["findings"]) if not self.passed else []
        if findings and self.ranking:
            leaders = ", ".join(f"{layer['name']} {layer['share']:.0%}" for layer in self.ranking[:3])
            findings.insert(0, f"The costliest layers are {leaders}.")
        if self.first_bad:
            findings.append(f"first bad node {self.first_bad} ({self.report['verdict']})")
        return f"<hexcast.Comparison of {len(self)} tensors on the {engine}: {' '.join(findings) or 'all pass'}>"

    def _repr_html_(self) -> str:
        # An iframe lets the page's script run, and keeps both the script and the page's style away from the notebook.
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(self._page)}"></iframe>'


def _measure(metric: Metric, tensor: Any, expected: Any, actual: Any) -> float:
    info = describe(tensor)
    return float(metric(buffer_at(expected, info).copy(), buffer_at(actual, info).copy()))


def _sources_of(program: Program, model: StrPath | None, weights: Any, define_op: Any) -> Sources:
    if model is None and program._sources and weights is None and define_op is None:
        return program._sources
    if model is None:
        raise bad_argument("give model=, the file that the program was compiled from, with any weights= and define_op=")
    sources = Sources()
    sources.add_model(None, Path(model))
    sources.set_weights(weights)
    sources.define_ops(define_op)
    return sources


def _model_for(sources: Sources, method: str | None) -> Path:
    if len(paths := set(sources.models.values())) == 1:
        return paths.pop()
    for name in (method, str(method).rpartition("_")[0]):  # several shapes make decode_0, decode_1 and so on
        if name in sources.models:
            return sources.models[name]
    raise bad_argument(f"the program came from several models: choose one of {list(sources.models)} with method=")


def compare(
    program: Program,
    input: Data = None,
    *,
    model: StrPath | None = None,
    calibration: Data = None,
    save_fix: StrPath | None = None,
    metric: Metric | None = None,
    method: str | None = None,
    soc: str | None = None,
    reference: Literal["original", "transformed"] | None = None,
    min_sqnr: Repeated | None = None,
    min_node_sqnr: float | None = None,
    min_local_sqnr: float | None = None,
    tap_mb: int | None = None,
    csv: StrPath | None = None,
    html: StrPath | None = None,
    dot: StrPath | None = None,
    dump: StrPath | None = None,
    weights: Mapping[str, Any] | StrPath | None = None,
    define_op: Repeated | None = None,
    fit: Literal["crop", "stretch", "letterbox"] | None = None,
    fill: int | None = None,
    channel_order: Literal["rgb", "bgr"] | None = None,
    interpolation: Literal["bilinear", "bicubic"] | None = None,
    resize: int | None = None,
    crop: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    cache_dir: StrPath | None = None,
    no_cache: bool | None = None,
    verbose: bool = False,
    progress: Progress | None = None,
) -> Comparison:
    """Compares every tensor of a program with its model's, on `input` or else on the example inputs.

    A program from `compile` knows its model. One from `load` needs `model`, the file that it was compiled from, with
    the same `weights` and `define_op`. `calibration` is the data that it was calibrated on, which makes the trial of a
    fix exact. The other keywords are the flags of `hexcast compare`.

    `metric(expected, actual)` gets each tensor of each sample as two float32 arrays, and returns a number. A row has
    the mean of those as "metric".
    """
    flags = dict(locals())
    for name in ("program", "input", "calibration", "model", "metric", "weights", "define_op", "progress"):
        del flags[name]
    if not isinstance(program, Program):
        raise bad_argument("compare takes the program first, as in compare(program, data, model='model.pt2')")
    sources = _sources_of(program, model, weights, define_op)
    model_path, loaded = _model_for(sources, method), program._options
    with Scratch() as scratch, scratch.unnamed_in_errors(), sources.scratch.unnamed_in_errors():
        owner = next(name for name, path in sources.models.items() if path == model_path)
        names = program._method_names()
        paths = {
            flag: data_paths(data, name, names, lambda _: sources.parameters(owner, loaded.custom_ops), scratch)
            for flag, name, data in (("input", "input", input), ("calib", "calibration", calibration))
        }
        page = html or scratch.new("report", ".html")
        files = paths | {"html": page, "weights": sources.weights, "define_op": sources.bodies}
        libraries = {"threads": loaded.threads or None, "qnn": loaded.qnn_dir, "soc": soc or loaded.soc}
        config = Config("compare", [model_path, program._path()], files | libraries, flags, sources.flags)
        measure = callback(_c.metric_fn, partial(_measure, metric), math.nan) if metric else _c.metric_fn()
        arguments = (config.pointer, loaded.custom_ops.pointer, measure)
        report = invoke_for_report(_c.lib.hx_config_compare, *arguments, progress=progress, verbose=verbose)
        comparison = Comparison(report, Path(page).read_text(encoding="utf-8", errors="replace"))
    for message in report["warnings"]:
        warn(message)
    for entry in report["methods"]:
        for output in (output for output in entry["outputs"] if not output["passed"]):
            warn(f"{output['name']} of {entry['name']} scores {output['sqnr_db']} dB, below {output['min_sqnr_db']}")
    if program._session and program._session.has_own_weights:
        warn("the comparison is of the weights that the program was compiled with, not those trained or loaded since")
    return comparison
