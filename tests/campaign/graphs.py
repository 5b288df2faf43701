"""A small model written as text, and the PyTorch module that it stands for.

    x = normal(1, 3, 16, 16)
    y = nn.Conv2d(3, 8, 3)(x)
    z = y * weight(8, 1, 1)

Each line is an input or a step. The outputs are the steps that nothing reads, and any that a `return` line names.
The text alone decides the weights and the inputs, so a graph that is printed can be run again.
"""

import ast
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def normal(*shape: int, mean: float = 0, std: float = 1) -> Tensor:
    """Floats that float16 holds exactly."""
    return (torch.randn(shape) * std + mean).half().float()


def integers(*shape: int, low: int = 0, high: int) -> Tensor:
    return torch.randint(low, high, shape)


def whole(*shape: int, low: int = 0, high: int) -> Tensor:
    return integers(*shape, low=low, high=high).float()


def mask(*shape: int) -> Tensor:
    return torch.rand(shape) < 0.6


def weight(*shape: int, std: float = 1) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * std)


def trained(layer: nn.Module) -> nn.Module:
    """Moves a norm's scales, biases and statistics away from their initial ones and zeros."""
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.rand(tensor.shape) - 0.5
    return layer


INPUTS = {function.__name__: function for function in (normal, integers, whole, mask)}
NAMES = {"torch": torch, "nn": nn, "F": F, "weight": weight, "trained": trained, **INPUTS}


@dataclass(frozen=True)
class Line:
    name: str
    expression: str

    @property
    def is_input(self) -> bool:
        return self.expression.split("(")[0] in INPUTS

    def reads(self, name: str) -> bool:
        return re.search(rf"(?<![\w.]){name}\b", self.expression) is not None

    def seed(self) -> None:
        torch.default_generator.manual_seed(zlib.crc32(f"{self.name}{self.expression}".encode()))

    def draw(self, calls: int) -> Tensor:
        """An input's values for several calls, along a new first axis."""
        self.seed()
        code = compile(self.expression, self.name, "eval")
        return torch.stack([eval(code, NAMES) for _ in range(calls)])


@dataclass(frozen=True)
class Graph:
    lines: tuple[Line, ...]
    returned: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Lines end with a newline or a semicolon."""
        body, _, returned = text.partition("return ")
        pairs = [line.split("=", 1) for line in re.split("[\n;]", body) if line.strip()]
        return cls(tuple(Line(a.strip(), b.strip()) for a, b in pairs), tuple(re.findall(r"\w+", returned)))

    def __str__(self) -> str:
        lines = [f"{line.name} = {line.expression}" for line in self.lines]
        return "; ".join([*lines, f"return {', '.join(self.returned)}"] if self.returned else lines)

    @property
    def inputs(self) -> list[Line]:
        return [line for line in self.lines if line.is_input]

    @property
    def steps(self) -> list[Line]:
        return [line for line in self.lines if not line.is_input]

    @property
    def outputs(self) -> list[str]:
        names = [step.name for step in self.steps]
        return [name for name in names if name in self.returned or not any(step.reads(name) for step in self.steps)]


class Step(nn.Module):
    """One line. Its layers and weights are made once, and become attributes."""

    def __init__(self, line: Line) -> None:
        super().__init__()
        line.seed()
        tree = ast.parse(line.expression, mode="eval")
        hoister = ast.NodeTransformer()
        hoister.visit_Call = lambda call: self._hoist(call) or hoister.generic_visit(call)  # type: ignore[assignment]
        self.code = compile(ast.unparse(hoister.visit(tree)), line.name, "eval")
        self.eval().requires_grad_(False)

    def _hoist(self, call: ast.Call) -> ast.expr | None:
        if not re.fullmatch(r"nn\.\w+|weight|trained", ast.unparse(call.func)):
            return None
        name = f"part{len(self._modules) + len(self._parameters)}"
        setattr(self, name, eval(ast.unparse(call), NAMES))
        return ast.Attribute(ast.Name("self"), name)

    def forward(self, values: dict[str, Tensor]) -> Any:
        return eval(self.code, NAMES | values | {"self": self})


class Network(nn.Module):
    """`label` goes into the names of the weights, since methods of one program share weights of the same name."""

    def __init__(self, graph: Graph, label: str = "graph") -> None:
        super().__init__()
        self.input_names, self.output_names = [line.name for line in graph.inputs], graph.outputs
        self.step_names = [line.name for line in graph.steps]
        for line in graph.steps:
            self.add_module(f"{label}_{line.name}", Step(line))

    def values(
        self, inputs: list[Tensor], disturb: Callable[[str, Tensor], Tensor] = lambda _, x: x
    ) -> dict[str, Tensor]:
        """Every line's value, each passed through `disturb` with its name before anything reads it."""
        values = {name: disturb(name, x) for name, x in zip(self.input_names, inputs, strict=True)}
        for name, step in zip(self.step_names, self.children(), strict=True):
            values[name] = disturb(name, step(values))
        return values

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        values = self.values(list(inputs))
        return tuple(values[name] for name in self.output_names)
