"""Models with seeded random weights, each exported once for all the benchmarks, as a case of tests/cases/case.py."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from bench import ROOT, cache

SOURCES = [ROOT / f"tests/cases/{name}.py" for name in ("case", "zoo", "held_out", "architectures")]
LIBRARIES = ("torch", "torchvision", "transformers", "timm")


def key(*more: object) -> str:
    return cache.key_of(*SOURCES, cache.versions(*LIBRARIES), *more)


def build(module: str, name: str) -> Any:
    """A model of the module's CASES, and its inputs."""
    import torch

    make = importlib.import_module(module).CASES[name]
    torch.manual_seed(0)
    model, inputs = make()
    return model.eval(), inputs


def write(folder: Path, model: Any, inputs: Any) -> list[str]:
    from case import write_case

    names: list[str] = write_case(folder, model, inputs)
    (folder / "input_names.json").write_text(json.dumps(names))
    return names


def input_names(folder: Path) -> list[str]:
    """In the model's order."""
    return list(json.loads((folder / "input_names.json").read_text()))


def case(name: str, module: str = "zoo") -> Path:
    def export(folder: Path) -> None:
        print(f"exporting {name}", file=sys.stderr)
        write(folder, *build(module, name))

    return cache.folder(f"zoo/{name}", key(), export)


def model_key(folder: Path) -> str:
    """Names a case by what it computes, so that the peers' results outlive an edit to another model's source."""
    return cache.key_of(folder / "inputs.safetensors", folder / "expected.safetensors", cache.versions(*LIBRARIES))
