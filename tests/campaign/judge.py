"""Tells a back end's fault from the price of the precision.

The price is measured, for each element of each output: PyTorch runs the graph again with noise added to every value,
several times as much as the precision's rounding would add. An element that a cancellation or a near tie makes
unstable so gets a wide tolerance, and its neighbours keep a narrow one. A quantized program is also held to the CPU's
run of the same program, which rounds and clips alike: it may agree with that, and may differ by as much as that does
from PyTorch.
"""

from collections.abc import Sequence

import torch
from graphs import Network
from torch import Tensor

# The noise's standard deviation, as a share of each element, of the tensor's RMS, and of its range.
NOISE = {"fp16": (2**-9, 2**-9, 0), "w8a16": (2**-9, 2**-9, 2**-12), "w8a8": (2**-9, 2**-9, 2**-8)}
SMALLEST_NOISE = 2**-14  # float16's least normal number
# Most outputs pass after a few trials. More can only widen the tolerance, so they are run only to confirm a fault.
FEW_TRIALS, MANY_TRIALS = 2, 32
# In tolerances: the most by which one element may be off, and the most for the RMS of a row, column or channel.
ELEMENT_LIMIT, SLICE_LIMIT, SHORTEST_SLICE = 3, 1, 4


def rms(x: Tensor) -> Tensor:
    return x.square().mean().sqrt()


def sqnr_db(expected: Tensor, actual: Tensor) -> float:
    return float(20 * torch.log10(rms(expected.double()) / rms(actual.double() - expected.double())))


def spans(network: Network, calls: Sequence[list[Tensor]]) -> dict[str, float]:
    """The width of each value's range over these calls, with 0 inside it, as an encoding has."""
    runs = [network.values(inputs) for inputs in calls]
    values = {name: torch.stack([run[name] for run in runs]).float() for name in runs[0]}
    return {name: float(x.max().clamp(min=0) - x.min().clamp(max=0)) for name, x in values.items()}


def tolerances(network: Network, calls: Sequence[list[Tensor]], precision: str, trials: int) -> list[Tensor]:
    """For the first of `calls`. The others only widen the ranges."""
    inputs, span = calls[0], spans(network, calls)
    of_element, of_rms, of_range = NOISE[precision]
    generator = torch.Generator().manual_seed(0)

    def disturb(name: str, x: Tensor) -> Tensor:
        if not x.is_floating_point() or (precision == "fp16" and torch.equal(x, x.round()) and x.abs().max() > 1):
            return x
        deviation = of_element * x.abs() + (of_rms * rms(x) + of_range * span[name] + SMALLEST_NOISE)
        return x + deviation * torch.randn(x.shape, generator=generator)

    expected = [x.float() for x in network(*inputs)]
    widest = [torch.zeros_like(x) for x in expected]
    for _ in range(trials):
        values = network.values(inputs, disturb)
        for width, x, name in zip(widest, expected, network.output_names, strict=True):
            torch.maximum(width, (values[name].float() - x).abs().nan_to_num(torch.inf), out=width)
    return widest


def worst_part(distance: Tensor, tolerance: Tensor, is_float: bool) -> str | None:
    """Names a part of an output that is out of tolerance. An integer must be exact unless noise can change it."""
    if not is_float:
        count = int(((distance > 0) & (tolerance == 0)).sum())
        return f"{count} of {distance.numel()} elements differ" if count else None
    ratio = (distance / tolerance.clamp(min=SMALLEST_NOISE)).nan_to_num(1e9, 1e9).double()
    for axis, length in enumerate(ratio.shape):
        slices = ratio.movedim(axis, 0).reshape(length, -1).square().mean(1).sqrt()
        if ratio.numel() >= SHORTEST_SLICE * length and slices.max() > SLICE_LIMIT:
            count = int((slices > SLICE_LIMIT).sum())
            return (
                f"{count} of {length} slices of axis {axis} are off, {slices.argmax()} by {slices.max():.3g} tolerances"
            )
    return f"an element is off by {ratio.max():.3g} tolerances" if ratio.max() > ELEMENT_LIMIT else None


def find_fault(
    network: Network,
    calls: Sequence[list[Tensor]],
    precision: str,
    actual: list[Tensor],
    predicted: list[Tensor] | None = None,
) -> str | None:
    """Describes the first output that is wrong.

    `calls` has the inputs that were run, and then the calibration data. `predicted` is from the CPU's run of a
    quantized program.
    """
    expected = network(*calls[0])
    if [(x.dtype, x.shape) for x in actual] != [(x.dtype, x.shape) for x in expected]:
        return "the outputs have other types than PyTorch's"
    distances = [
        torch.minimum((got.float() - want.float()).abs(), (got.float() - other.float()).abs())
        for got, want, other in zip(actual, expected, predicted or expected, strict=True)
    ]
    for trials, measured in ((FEW_TRIALS, calls[:1]), (MANY_TRIALS, calls)):
        widths = tolerances(network, measured, precision, trials)
        for width, want, other in zip(widths, expected, predicted or [], strict=False):
            if want.is_floating_point():
                torch.maximum(width, (other - want).abs().clamp(min=rms(other - want)), out=width)
        faults = [
            f"{name} {list(want.shape)} at {sqnr_db(want, got):.0f} dB: {part}"
            for name, got, want, distance, width in zip(
                network.output_names, actual, expected, distances, widths, strict=True
            )
            if (part := worst_part(distance, width, want.is_floating_point()))
        ]
        if not faults:
            return None
    return faults[0]
