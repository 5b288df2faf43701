"""Converts a case to the peers' own formats, each as its documentation advises.

Writes STEM.onnx and STEM.pte, unless they exist or the peer fails, and then STEM.json with the order of the inputs and
the amount of arithmetic.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.utils.flop_counter import FlopCounterMode

from peers_int8 import quantize_for_xnnpack, quantize_onnx

Inputs = dict[str, torch.Tensor]
Writer = Callable[[torch.export.ExportedProgram, Inputs, Path], None]


def write_onnx(program: torch.export.ExportedProgram, inputs: Inputs, path: Path) -> None:
    torch.onnx.export(program, (), path, input_names=list(inputs), external_data=False, verbose=False)


def write_executorch(program: torch.export.ExportedProgram, inputs: Inputs, path: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(
        torch.export.export(program.module(check_guards=False), tuple(inputs.values())),
        partitioner=[XnnpackPartitioner()],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    path.write_bytes(lowered.to_executorch().buffer)


def write_onnx_int8(program: torch.export.ExportedProgram, inputs: Inputs, path: Path) -> None:
    write_onnx(program, inputs, path)
    quantize_onnx(path, inputs)


def write_executorch_int8(program: torch.export.ExportedProgram, inputs: Inputs, path: Path) -> None:
    write_executorch(quantize_for_xnnpack(program, inputs), inputs, path)


WRITERS: dict[str, dict[str, Writer]] = {
    "fp32": {"onnx": write_onnx, "pte": write_executorch},
    "w8a8": {"onnx": write_onnx_int8, "pte": write_executorch_int8},
}


def count_gflop(program: torch.export.ExportedProgram, inputs: Inputs) -> float:
    """Of the contractions. The counter sees attention only in its plain form."""
    plain_attention = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    with plain_attention, FlopCounterMode(display=False) as counter:
        program.module()(*inputs.values())
    return counter.get_total_flops() / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("precision", choices=WRITERS)
    parser.add_argument("stem")
    args = parser.parse_args()
    program, tensors = torch.export.load(args.case / "model.pt2"), load_file(args.case / "inputs.safetensors")
    inputs = {name: tensors[name] for name in program.graph_signature.user_inputs}
    facts = {"inputs": list(inputs), "gflop": count_gflop(program, inputs)}
    for suffix, write in WRITERS[args.precision].items():
        path, unfinished = Path(f"{args.stem}.{suffix}"), Path(f"{args.stem}.unfinished.{suffix}")
        if path.exists():
            continue
        try:
            write(torch.export.load(args.case / "model.pt2"), inputs, unfinished)
            unfinished.replace(path)
        except Exception as failure:
            print(f"{path.name} cannot be made: {type(failure).__name__}: {str(failure)[:300]}")
    Path(f"{args.stem}.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
