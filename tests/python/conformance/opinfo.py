"""The entries of PyTorch's OpInfo database, as calls to export."""

from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db

from conformance.exporting import Call, export_entry

DTYPES = (torch.float32, torch.int64, torch.bool)
ENTRIES = {entry.full_name: entry for entry in op_db}
# Ops that do not promise which of several equal elements an index names, and the position of `dim` after the input.
BREAKS_TIES_FREELY = {"sort": 0, "argsort": 0, "mode": 0, "topk": 1, "kthvalue": 1}


def core_ops() -> list[str]:
    """Every overload that PyTorch tags as Core ATen, named as a saved graph names it."""
    found = []
    for qualified in torch._C._dispatch_get_all_op_names():
        name, _, overload = qualified.removeprefix("aten::").partition(".")
        if qualified.startswith("aten::"):
            found.append(getattr(getattr(torch.ops.aten, name), overload or "default"))
    return sorted(str(op) for op in found if torch.Tag.core in op.tags)


def following_indices(op, axis_position: int):
    """Makes the op give the elements that its indices point to, in the place of the indices."""

    def followed(x, *args, **kwargs):
        results = op(x, *args, **kwargs)
        *values, indices = results if isinstance(results, tuple) else [results]
        axis = kwargs.get("dim", args[axis_position] if len(args) > axis_position else -1)
        return *values, x.gather(axis, indices if indices.dim() == x.dim() else indices.unsqueeze(axis))

    return followed


def call_of(entry, sample) -> Call:
    op = entry.op
    # The float32 samples hold no equal elements, so their indices are compared as they are.
    if entry.name in BREAKS_TIES_FREELY and not sample.input.is_floating_point() and not sample.kwargs.get("stable"):
        op = following_indices(op, BREAKS_TIES_FREELY[entry.name])
    return Call(op, (sample.input, *sample.args), sample.kwargs)


def calls_of(name: str) -> list[Call]:
    entry = ENTRIES[name]
    torch.manual_seed(0)
    return [
        call_of(entry, sample)
        for dtype in DTYPES
        if dtype in entry.supported_dtypes("cpu")
        for sample in entry.sample_inputs("cpu", dtype)
    ]


def export(name: str, cache: Path, *, decompose: bool = False, at_most: int | None = None) -> Path:
    """With `at_most`, takes that many samples, evenly spread."""
    calls = calls_of(name)
    if at_most and len(calls) > at_most:
        calls = [calls[i * len(calls) // at_most] for i in range(at_most)]
    defined = not ENTRIES[name].has_nondeterministic_output
    return export_entry(name, calls, cache, decompose=decompose, values_defined=defined)
