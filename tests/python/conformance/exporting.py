"""Exports calls of PyTorch ops, with their inputs and the results that eager PyTorch gives.

torch.export is slow, so many calls share one program: a group. Each call is a submodule of its own, which lets the
checker take a group apart again without PyTorch. Every tensor argument is an input of the program, so that nothing
under test can be folded to a constant.
"""

import dataclasses
import itertools
import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import safetensors.torch
import torch
from torch.utils import _pytree as pytree

GROUP_SIZE = 48


class Call(torch.nn.Module):
    """One call of a function, as a module that takes the call's tensors and gives a flat list of tensors."""

    def __init__(self, function: Callable, args: tuple, kwargs: dict):
        super().__init__()
        self.function = function
        self.leaves, self.structure = pytree.tree_flatten((args, kwargs))

    def tensors(self) -> list[torch.Tensor]:
        """Fresh, dense copies, as a user's file would hold them."""
        found = (leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor))
        return [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in found]

    def describe(self) -> str:
        def brief(tensor):
            return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"

        args, kwargs = self.arguments(map(brief, self.tensors()))
        return ", ".join([*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())])

    def arguments(self, tensors: Iterable) -> tuple[tuple, dict]:
        supply = iter(tensors)
        leaves = [next(supply) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        return pytree.tree_unflatten(leaves, self.structure)

    def forward(self, *tensors):
        args, kwargs = self.arguments(tensors)
        results = pytree.tree_leaves(self.function(*args, **kwargs))
        return [result for result in results if isinstance(result, torch.Tensor)]


@dataclasses.dataclass
class Sample:
    call: Call
    inputs: list[torch.Tensor]
    expected: list[torch.Tensor]


class Group(torch.nn.Module):
    def __init__(self, samples: list[Sample]):
        super().__init__()
        self.calls = torch.nn.ModuleList(sample.call for sample in samples)
        self.input_counts = [len(sample.inputs) for sample in samples]

    def forward(self, *x):
        supply = iter(x)
        calls = zip(self.calls, self.input_counts, strict=True)
        return tuple(result for call, count in calls for result in call(*itertools.islice(supply, count)))


def evaluate(call: Call) -> Sample | None:
    """None if PyTorch itself rejects the call, or if it gives no tensor to compare."""
    try:
        inputs, expected = call.tensors(), call(*call.tensors())
    except Exception:
        return None
    return Sample(call, inputs, expected) if expected else None


def export_checked(module: torch.nn.Module, inputs: list[torch.Tensor]) -> torch.export.ExportedProgram:
    """Exports the module, and raises if PyTorch's own run of the result fails an assertion that export added.

    Export assumes that masked_select gives no more elements than its input has, which is false if the input is
    broadcast. The rest of the graph may rely on such an assumption, so hexcast must fail where PyTorch does.
    """
    program = torch.export.export(module, tuple(tensor.clone() for tensor in inputs))
    if any(node.target is torch.ops.aten._assert_scalar.default for node in program.graph.nodes):
        try:
            program.module()(*(tensor.clone() for tensor in inputs))
        except Exception as error:
            if "Runtime assertion failed" in str(error):
                raise
    return program


def is_exportable(sample: Sample) -> bool:
    try:
        export_checked(sample.call, sample.inputs)
    except Exception:
        return False
    return True


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def save_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """Saves complex tensors as pairs, and leaves out sparse ones, whose programs can only be refused or wrong."""
    plain = {
        name: as_real(tensor.detach()).resolve_neg().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
        if tensor.layout == torch.strided
    }
    safetensors.torch.save_file(plain, path)


def write_group(samples: list[Sample], folder: Path, decompose: bool) -> dict:
    inputs = [tensor for sample in samples for tensor in sample.inputs]
    program = export_checked(Group(samples), inputs)
    if decompose:
        program = program.run_decompositions()
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, folder / "model.pt2")

    expected = [tensor for sample in samples for tensor in sample.expected]
    save_tensors(dict(zip(program.graph_signature.user_inputs, inputs, strict=True)), folder / "inputs.safetensors")
    save_tensors({f"output_{i}": tensor for i, tensor in enumerate(expected)}, folder / "expected.safetensors")
    described = [{"arguments": sample.call.describe(), "outputs": len(sample.expected)} for sample in samples]
    return {"folder": folder.name, "has_inputs": bool(inputs), "samples": described}


def export_entry(name: str, calls: list[Call], cache: Path, *, decompose=False, values_defined=True) -> Path:
    """Writes the folder of one entry. Its index, entry.json, comes last and so marks the folder as complete."""
    folder = cache / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    samples = [sample for sample in map(evaluate, calls) if sample]
    pending = [samples[first : first + GROUP_SIZE] for first in range(0, len(samples), GROUP_SIZE)]
    groups = []
    while pending:
        members = pending.pop(0)
        try:
            groups.append(write_group(members, folder / str(len(groups)), decompose))
        except Exception:
            # One call that cannot be traced spoils the tracing of the next, so each has to be judged alone.
            exportable = [sample for sample in members if is_exportable(sample)]
            if len(exportable) < len(members):
                pending += [exportable] if exportable else []
            elif half := len(members) // 2:
                pending += [members[:half], members[half:]]
    index = {"name": name, "offered": len(calls), "values_defined": values_defined, "groups": groups}
    (folder / "entry.json").write_text(json.dumps(index, indent=1))
    return folder
