"""A cell is one contender's compile of one model in one precision. Its figures are kept in the cache."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from bench import ROOT, cache, exports
from bench.npu import sdk

# The others take square images, and are also measured in w8a8.
FLOAT_ONLY = ["llama_prefill", "distilbert", "recurrent", "whisper_encoder", "text_recognizer", "minilm"]
ZOO = [
    *("resnet18", "mobilenet_v2", "mobilenet_v3", "efficientnet_b0", "deeplab_v3", "resnet50", "inception_v3"),
    *("convnext_tiny", "vit_b_16", "swin_t", "llama_prefill", "distilbert", "recurrent", "whisper_encoder"),
    "text_recognizer",
]
HELD_OUT = [
    *("mnasnet", "regnet_y", "ghostnet", "ssdlite", "densenet121"),
    *("deit_tiny", "mobilevit", "segformer", "swin2sr", "minilm"),
]
PEER_SOURCES = [ROOT / "bench" / name for name in ("npu/peer.py", "npu/recorder.c", "quantization/peers.py")]


@dataclass
class Figures:
    failure: str = ""  # why it did not compile
    graphs: int = 0
    cpu_nodes: int = 0
    ports: list[str] = field(default_factory=list)  # the types of the NPU graphs' inputs and outputs
    cycles: int = 0  # simulated, of all its graphs
    cpu_seconds: float = 0
    sqnr_db: float | None = None  # of hexcast's worst output, once a compile has checked it


@dataclass
class Cell:
    model: str
    precision: str
    contender: str = "hexcast"

    def case(self) -> Path:
        return exports.case(self.model, "held_out" if self.model in HELD_OUT else "zoo")

    def calibration(self) -> Path:
        """The case's image, turned four other ways."""
        [(name, image)] = load_file(self.case() / "inputs.safetensors").items()
        turned = [np.rot90(image, turns, (2, 3)) for turns in (1, 2, 3)] + [np.flip(image, 3)]
        if not (path := self.case() / "calibration.safetensors").exists():
            save_file({name: np.ascontiguousarray(np.concatenate(turned))}, path)
        return path

    def file(self, suffix: str) -> Path:
        return cache.scratch("npu") / f"{self.model}.{self.precision}.{self.contender}.{suffix}"

    def recorded(self, graphs: int, cpu_nodes: int, cpu_seconds: float) -> Figures:
        """The figures of a compile that has just run through the recorder."""
        record = self.file("graphs")
        ports = sorted(re.findall(r"^(?:in|out)put .*", record.read_text(), re.M))
        return Figures("", graphs, cpu_nodes, ports, sdk.recorded_cycles(record), cpu_seconds)

    def entry(self) -> tuple[str, str]:
        """Its name and key in the cache."""
        is_ours = self.contender == "hexcast"
        tool = cache.build_key() if is_ours else cache.key_of(cache.versions(self.contender), *PEER_SOURCES)
        key = cache.key_of(tool, exports.model_key(self.case()), sdk.TARGET, sdk.version())
        return f"npu/{self.model}.{self.precision}.{self.contender}", key

    def kept(self) -> Figures | None:
        figures = cache.load(*self.entry())
        return Figures(**figures) if figures else None

    def keep(self, figures: Figures) -> None:
        cache.store(*self.entry(), asdict(figures))
