"""A case as a PyTorch module, which is both exported and timed."""

import warnings
from pathlib import Path
from typing import Any

import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from bench import exports
from bench.ops.formula import Case, Layer, Tensor
from bench.speed.eager_onnx import write_onnx
from bench.speed.peers import quantize_onnx
from bench.speed.runtimes import Infer

NAMES = {
    "torch": torch,
    "nn": nn,
    "F": nn.functional,
    "aten": torch.ops.aten,
    "tv": torchvision.ops,
    "first": lambda x: x.permute(0, x.ndim - 1, *range(1, x.ndim - 1)),
    "last": lambda x: x.permute(0, *range(2, x.ndim), 1),
}


def make(operand: Tensor | Layer) -> Any:
    if isinstance(operand, Layer):
        return eval(operand.constructor, dict(NAMES)).eval().requires_grad_(False)
    return eval(operand.values, NAMES | {"shape": operand.shape}).to(getattr(torch, operand.dtype))


class Formula(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        torch.manual_seed(0)
        operands = {name: make(operand) for name, operand in case.operands.items()}
        self.samples = tuple(operands.pop(name) for name in case.inputs)
        self.constants = list(operands)
        for name, operand in operands.items():
            (self.add_module if isinstance(operand, nn.Module) else self.register_buffer)(name, operand)
        self.function = eval(f"lambda {', '.join(self.constants + case.inputs)}: {case.formula}", dict(NAMES))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.function(*(getattr(self, name) for name in self.constants), *inputs)
        return tuple(results) if isinstance(results, tuple | list) else (results,)


def with_gradients(module: Formula) -> Infer:
    parameters = list(module.requires_grad_().parameters())

    def infer() -> list[torch.Tensor]:
        [loss] = module(*module.samples)
        return [loss.detach(), *torch.autograd.grad(loss, parameters)]

    return infer


def export(case: Case, folder: Path) -> None:
    """Writes the case, and model.onnx if PyTorch can convert it."""
    warnings.simplefilter("ignore")
    module = Formula(case)
    inputs = dict(zip(exports.write(folder, module, module.samples), module.samples, strict=True))
    if case.trains:  # see src/hxp/training.h for the inputs and outputs
        inputs["train.scale"] = torch.ones(())
        save_file(inputs, folder / "inputs.safetensors")
        results = with_gradients(module)()
        save_file({f"output_{i}": each.contiguous() for i, each in enumerate(results)}, folder / "expected.safetensors")
        return
    try:
        write_onnx(module, inputs, folder / "model.onnx")
        if case.precision != "fp32":
            quantize_onnx(folder / "model.onnx", folder / "model.onnx", inputs)
    except Exception as failure:
        (folder / "model.onnx").unlink(missing_ok=True)
        print(f"{case.name} has no ONNX form: {type(failure).__name__}")


def load(case: Case, threads: int) -> Infer:
    """Calls the formula directly. A result that is only a view is copied, as the other runtimes must."""
    torch.set_num_threads(threads)
    module = Formula(case)
    if case.trains:
        return with_gradients(module)
    if "first(" in case.formula:
        for weight in module.parameters():
            weight.data = weight.movedim(1, -1).contiguous().movedim(-1, 1) if weight.ndim > 3 else weight
    arguments = (*(getattr(module, name) for name in module.constants), *module.samples)
    storages = {sample.untyped_storage().data_ptr() for sample in module.samples}
    outputs = module(*module.samples)
    is_view = [not each.is_contiguous() or each.untyped_storage().data_ptr() in storages for each in outputs]
    function, dense = module.function, torch.contiguous_format

    def infer() -> list[torch.Tensor]:
        results = function(*arguments)
        pairs = zip(results if isinstance(results, tuple | list) else (results,), is_view, strict=True)
        return [each.clone(memory_format=dense) if copies else each for each, copies in pairs]

    return infer
