"""Writes each model of the zoo as a case, and beside its .pt2 as ONNX, with both of PyTorch's exporters."""

import argparse
import sys
import warnings
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/cases"))
from case import write_case
from zoo import CASES

EXPORTERS = ("torchscript", "dynamo")


def export(folder: Path, name: str) -> None:
    """Does nothing for the files that are there already."""
    missing = [exporter for exporter in EXPORTERS if not (folder / f"{exporter}.onnx").exists()]
    if not missing:
        return
    torch.manual_seed(0)
    model, inputs = CASES[name]()
    names = write_case(folder, model, inputs)
    for exporter in missing:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            path = folder / f"{exporter}.onnx"
            torch.onnx.export(model, inputs, path, input_names=names, dynamo=exporter == "dynamo", verbose=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(CASES))
    args = parser.parse_args()
    for case in args.names:
        export(args.folder / case, case)
