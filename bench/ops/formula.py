"""How the op benchmark's cases are written. A case is plain data, so listing and timing them needs no PyTorch.

    Case("log_softmax/channels", "x.log_softmax(1)", x=normal(1, 21, 256, 256))

The formula is a Python expression of the operands, `torch`, `nn`, `F`, `aten` and `tv` (torchvision.ops).
`first(x)` views a channels-last tensor as PyTorch's ops want it, and `last(y)` undoes that.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Tensor:
    """An input, or a constant if `is_constant`. `values` is an expression like the formula, and may use `shape`."""

    shape: tuple[int, ...]
    values: str
    dtype: str = "float32"
    is_constant: bool = False

    def __str__(self) -> str:
        return ("" if self.dtype == "float32" else f"{self.dtype} ") + "x".join(map(str, self.shape))


@dataclass(frozen=True)
class Layer:
    """A module with random weights, such as "nn.Linear(64, 10)"."""

    constructor: str

    def __str__(self) -> str:
        return self.constructor.removeprefix("nn.")


class Case:
    """With `trains`, the formula gives a loss, and its gradients for the layers' parameters are computed too."""

    def __init__(
        self, name: str, formula: str, *, precision: str = "fp32", trains: bool = False, **operands: Tensor | Layer
    ) -> None:
        self.trains, self.method = trains, "train" if trains else "forward"
        self.name, self.formula, self.precision, self.operands = name, formula, precision, operands
        self.inputs = [key for key, each in operands.items() if isinstance(each, Tensor) and not each.is_constant]

    def __repr__(self) -> str:
        return f"{self.formula} at {self.precision} of {self.operands}" + " in training" * self.trains

    def __str__(self) -> str:
        return f"{self.formula}; {', '.join(f'{key}: {each}' for key, each in self.operands.items())}"


def normal(*shape: int, dtype: str = "float32") -> Tensor:
    return Tensor(shape, "torch.randn(shape)", dtype)


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return Tensor(shape, f"torch.empty(shape).uniform_({low}, {high})")


def integers(low: int, high: int, *shape: int, dtype: str = "int64") -> Tensor:
    return Tensor(shape, f"torch.randint({low}, {high}, shape)", dtype)


def pixels(*shape: int) -> Tensor:
    return integers(0, 256, *shape, dtype="uint8")


def mask(share: float, *shape: int) -> Tensor:
    return Tensor(shape, f"torch.rand(shape) < {share}", "bool")


def distinct(*shape: int, dtype: str = "float32") -> Tensor:
    """Values with no ties, whose order PyTorch would leave open."""
    return Tensor(shape, "torch.randperm(torch.Size(shape).numel()).view(shape) - 1000", dtype)


def constant(tensor: Tensor) -> Tensor:
    return replace(tensor, is_constant=True)


def layer(name: str, constructor: str, x: Tensor, precision: str = "fp32") -> Case:
    return Case(name, "m(x)", precision=precision, m=Layer(constructor), x=x)


def layouts(name: str, formula: str, x: Tensor, precision: str = "fp32", **others: Tensor | Layer) -> list[Case]:
    """A spatial op with `x` as PyTorch gives it, and again with `x` and the result channels-last.

    The formula names the image `{x}`."""
    moved = replace(x, shape=(x.shape[0], *x.shape[2:], x.shape[1]))
    return [
        Case(f"{name}/nchw", formula.format(x="x"), precision=precision, trains=False, x=x, **others),
        Case(
            f"{name}/nhwc",
            f"last({formula.format(x='first(x)')})",
            precision=precision,
            trains=False,
            x=moved,
            **others,
        ),
    ]


def spatial_layer(name: str, constructor: str, x: Tensor, precision: str = "fp32") -> list[Case]:
    return layouts(name, "m({x})", x, precision, m=Layer(constructor))
