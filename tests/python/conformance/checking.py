"""Compiles and runs exported groups, and compares the results with PyTorch's. Needs only hexcast and NumPy."""

import dataclasses
import json
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors

PASSED, REFUSED, WRONG = "passed", "refused", "wrong"

RELATIVE_TOLERANCE = 1e-4
# Sums that cancel leave an error in proportion to their terms, so this is scaled by the result's typical size.
ABSOLUTE_TOLERANCE = 1e-5

NUMPY_DTYPES = {
    "F16": "<f2", "F32": "<f4", "F64": "<f8", "BOOL": "?", "I8": "i1", "U8": "u1", "I16": "<i2", "I32": "<i4",
    "I64": "<i8", "U64": "<u8", "BF16": "<u2",
}  # fmt: skip


@dataclasses.dataclass
class Verdict:
    """What became of one sample."""

    outcome: str
    arguments: str
    ops: set[str]
    detail: str = ""


class CommandError(Exception):
    def __init__(self, done: subprocess.CompletedProcess):
        try:
            error = json.loads(done.stdout)["error"]
        except (ValueError, KeyError):
            error = {"code": None, "message": f"exit status {done.returncode}: {done.stderr[-500:]}"}
        super().__init__(error["message"])
        self.is_refusal = done.returncode == 1 and error["code"] == "unsupported"


def load_tensors(path: Path) -> dict[str, tuple[str, np.ndarray]]:
    tensors = {}
    for name, stored in safetensors.deserialize(path.read_bytes()):
        array = np.frombuffer(stored["data"], NUMPY_DTYPES[stored["dtype"]]).reshape(stored["shape"])
        if stored["dtype"] == "BF16":
            array = (array.astype(np.uint32) << 16).view(np.float32)
        tensors[name] = (stored["dtype"], array)
    return tensors


def difference(expected: np.ndarray, actual: np.ndarray) -> str | None:
    if expected.dtype.kind == "f":
        sizes = np.abs(expected[np.isfinite(expected)])
        slack = ABSOLUTE_TOLERANCE * max(1.0, float(np.median(sizes)) if sizes.size else 0.0)
        agree = np.isclose(actual, expected, rtol=RELATIVE_TOLERANCE, atol=slack, equal_nan=True)
    else:
        agree = actual == expected
    if np.all(agree):
        return None
    at = tuple(np.argwhere(~agree)[0].tolist())
    return f"{np.count_nonzero(~agree)} of {expected.size} differ; {actual[at]} at {at} should be {expected[at]}"


def sample_of(node: dict) -> int | None:
    found = re.search(r",calls\.(\d+),", node["metadata"].get("nn_module_stack", ""))
    return int(found[1]) if found else None


def draws(node: dict) -> bool:
    """Whether the node's values are random, and so are not PyTorch's. test_random.py checks their distributions."""
    name = node["target"].removeprefix("torch.ops.").split(".")[1]
    given = {item["name"]: next(iter(item["arg"].values())) for item in node["inputs"]}
    drops = "dropout" in name and given.get("train") and given.get("p")
    sampler = r"rand(n|int|perm|om)?(_like)?|bernoulli|(log_)?normal|uniform|exponential|geometric|cauchy|multinomial"
    is_sampler = re.fullmatch(f"({sampler})(_|_functional)?", name)
    return bool(is_sampler or drops or given.get("dropout_p") or ("rrelu" in name and given.get("training")))


class GroupCheck:
    """Checks one exported group. When it fails as a whole, its samples are separated by editing the saved graph."""

    def __init__(self, command: Sequence[str], folder: Path, index: dict, values_defined: bool, scratch: Path):
        self.binary, *self.compile_flags = command
        self.folder, self.index, self.values_defined, self.scratch = folder, index, values_defined, scratch
        with zipfile.ZipFile(folder / "model.pt2") as archive:
            self.files = {name: archive.read(name) for name in archive.namelist()}
        self.graph_file = next(name for name in self.files if name.endswith("models/model.json"))
        self.nodes = json.loads(self.files[self.graph_file])["graph_module"]["graph"]["nodes"]
        self.expected = load_tensors(folder / "expected.safetensors")
        ends = np.cumsum([sample["outputs"] for sample in index["samples"]]).tolist()
        self.outputs = [range(first, end) for first, end in zip([0, *ends], ends, strict=False)]

    def hexcast(self, *arguments: object) -> dict:
        words = [self.binary, *map(str, arguments), "--json"]
        done = subprocess.run(words, capture_output=True, text=True, timeout=600, check=False)
        if done.returncode:
            raise CommandError(done)
        return json.loads(done.stdout)

    def model_of(self, samples: list[int]) -> Path:
        """The program with only these samples' nodes. The other outputs become None, and so keep their numbers."""
        if len(samples) == len(self.outputs):
            return self.folder / "model.pt2"
        document = json.loads(self.files[self.graph_file])
        graph = document["graph_module"]["graph"]
        graph["nodes"] = [node for node in self.nodes if sample_of(node) in samples]
        specs = document["graph_module"]["signature"]["output_specs"]
        kept = {output for sample in samples for output in self.outputs[sample]}
        user_outputs = [position for position, spec in enumerate(specs) if "user_output" in spec]
        for output, position in enumerate(user_outputs):
            if output not in kept:
                graph["outputs"][position] = specs[position]["user_output"]["arg"] = {"as_none": True}
        path = self.scratch / "model.pt2"
        with zipfile.ZipFile(path, "w") as archive:
            for name, contents in self.files.items():
                archive.writestr(name, json.dumps(document) if name == self.graph_file else contents)
        return path

    def compute(self, samples: list[int]) -> dict[str, tuple[str, np.ndarray]]:
        program, results = self.scratch / "program.hxp", self.scratch / "results.safetensors"
        self.hexcast("compile", self.model_of(samples), "-o", program, *self.compile_flags)
        inputs = ["--input", self.folder / "inputs.safetensors"] if self.index["has_inputs"] else []
        self.hexcast("run", program, *inputs, "-o", results, "--threads", 1)
        return load_tensors(results)

    def verdict(self, sample: int, outcome: str, detail: str = "") -> Verdict:
        ops = {node["target"].removeprefix("torch.ops.") for node in self.nodes if sample_of(node) == sample}
        return Verdict(outcome, self.index["samples"][sample]["arguments"], ops, detail)

    def compare(self, sample: int, results: dict[str, tuple[str, np.ndarray]]) -> Verdict:
        is_random = any(draws(node) for node in self.nodes if sample_of(node) == sample)
        for name in (f"output_{output}" for output in self.outputs[sample]):
            if name not in results or name not in self.expected:
                return self.verdict(sample, WRONG, f"{name} is missing, or should have been refused")
            (expected_dtype, expected), (dtype, actual) = self.expected[name], results[name]
            if (dtype, actual.shape) != (expected_dtype, expected.shape):
                return self.verdict(sample, WRONG, f"{dtype}{actual.shape} should be {expected_dtype}{expected.shape}")
            if self.values_defined and not is_random and (fault := difference(expected, actual)):
                return self.verdict(sample, WRONG, f"{name}: {fault}")
        return self.verdict(sample, PASSED)

    def refusals(self, samples: list[int]) -> dict[int, str]:
        """The samples that hold a node which hexcast refuses by name, each with the first reason."""
        try:
            listed = self.hexcast("inspect", self.model_of(samples))["unsupported"]
        except CommandError:
            return {}
        owners = {node["name"]: sample_of(node) for node in self.nodes}
        named = (item for item in reversed(listed) if item["name"] in owners)
        return {owners[item["name"]]: f"`{item['op']}`: {item['reason']}" for item in named}

    def check(self, samples: list[int]) -> list[Verdict]:
        if not samples:
            return []
        try:
            results = self.compute(samples)
        except CommandError as error:
            if error.is_refusal and (refused := self.refusals(samples)):
                verdicts = [self.verdict(sample, REFUSED, reason) for sample, reason in refused.items()]
                return verdicts + self.check([sample for sample in samples if sample not in refused])
            if len(samples) == 1:
                return [self.verdict(samples[0], REFUSED if error.is_refusal else WRONG, str(error))]
            half = len(samples) // 2
            return self.check(samples[:half]) + self.check(samples[half:])
        return [self.compare(sample, results) for sample in samples]


def check_entry(command: Sequence[str], folder: Path) -> list[Verdict]:
    """A verdict for each exported sample. `command` is the hexcast binary, then any flags for its compile command."""
    entry = json.loads((folder / "entry.json").read_text())
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        for index in entry["groups"]:
            group = GroupCheck(command, folder / index["folder"], index, entry["values_defined"], Path(scratch))
            verdicts += group.check(list(range(len(index["samples"]))))
    return verdicts
