"""Write and check a case: a .pt2 file, its inputs, and the outputs PyTorch gives.

A case is a folder holding model.pt2, inputs.safetensors (keyed by the exported
program's input names) and expected.safetensors (output_0, output_1, ... in the
order of the flattened outputs).
"""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.utils import _pytree

Example = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


def write_case(
    folder: Path, model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], decompose: bool = False
) -> list[str]:
    """Returns the inputs' names, in the model's order."""
    folder.mkdir(parents=True, exist_ok=True)
    model.eval()
    # Copies, because a model may change its buffers or its inputs when it runs.
    with torch.no_grad():
        outputs = _pytree.tree_leaves(copy.deepcopy(model)(*copy.deepcopy(inputs)))
    program = torch.export.export(model, copy.deepcopy(inputs))
    torch.export.save(program.run_decompositions() if decompose else program, folder / "model.pt2")
    names = program.graph_signature.user_inputs
    named_inputs = {n: t for n, t in zip(names, _pytree.tree_leaves(inputs), strict=True) if torch.is_tensor(t)}
    named_outputs = {f"output_{i}": t for i, t in enumerate(outputs) if torch.is_tensor(t)}
    for file, tensors in (("inputs", named_inputs), ("expected", named_outputs)):
        dense = {n: t.detach().contiguous().clone() for n, t in tensors.items()}
        save_file(dense, folder / f"{file}.safetensors")
    return list(named_inputs)


def main(cases: dict[str, Callable[[], Example]], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where the cases are written")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(cases)}")
    parser.add_argument("--decompose", action="store_true", help="save the graphs after run_decompositions()")
    args = parser.parse_args()
    for name in args.names or cases:
        torch.manual_seed(0)
        write_case(args.folder / name, *cases[name](), args.decompose)
        print(name, flush=True)
