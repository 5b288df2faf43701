"""Makes torch.ops.torchvision.nms and roi_align exist: torchvision's own if it is installed, and else plain stand-ins.

Either way an exported model holds the same nodes.
"""

import importlib.util
import math

import torch
from torch import Tensor


def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    areas = (dets[:, 2:] - dets[:, :2]).prod(1)
    left, kept = scores.argsort(descending=True, stable=True), []
    while len(left):
        best, left = int(left[0]), left[1:]
        kept.append(best)
        sides = torch.minimum(dets[best, 2:], dets[left, 2:]) - torch.maximum(dets[best, :2], dets[left, :2])
        shared = sides.clamp(min=0).prod(1)
        left = left[~((shared / (areas[best] + areas[left] - shared)).double() > iou_threshold)]
    return torch.tensor(kept, dtype=torch.int64)


def bin_weights(start: float, size: float, bins: int, ratio: int, pixels: int) -> Tensor:
    """The weight of each pixel in each bin along one axis, as [bins, pixels]."""
    samples = ratio if ratio > 0 else max(math.ceil(size / bins), 0)
    places = start + (torch.arange(bins * samples) + 0.5) * size / max(bins * samples, 1)
    nearness = 1 - (places.clamp(0, pixels - 1)[:, None] - torch.arange(pixels)).abs()
    weights = nearness.clamp(min=0) * ((places >= -1) & (places <= pixels))[:, None]
    return weights.reshape(bins, samples, pixels).sum(1) / max(samples, 1)


def roi_align(images: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, aligned: bool) -> Tensor:
    result = images.new_zeros(len(rois), images.shape[1], height, width)
    for index, roi in enumerate(rois):
        corners = roi[1:] * scale - 0.5 * aligned
        x, y = corners[:2].tolist()
        across, down = (corners[2:] - corners[:2]).clamp(min=-math.inf if aligned else 1).tolist()
        rows = bin_weights(y, down, height, ratio, images.shape[2])
        result[index] = rows @ images[int(roi[0])] @ bin_weights(x, across, width, ratio, images.shape[3]).T
    return result


def kept_like(dets: Tensor, *_: object) -> Tensor:
    """Like torchvision's fake kernel, this tells export that NMS keeps at least two boxes."""
    return dets.new_empty(torch.library.get_ctx().new_dynamic_size(min=2), dtype=torch.int64)


def pooled_like(images: Tensor, rois: Tensor, _scale: float, height: int, width: int, *_: object) -> Tensor:
    return images.new_empty(rois.shape[0], images.shape[1], height, width)


def define() -> None:
    if importlib.util.find_spec("torchvision"):
        importlib.import_module("torchvision")
    if not hasattr(torch.ops.torchvision, "nms"):
        torch.library.define("torchvision::nms", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        torch.library.impl("torchvision::nms", "cpu", nms)
        torch.library.register_fake("torchvision::nms", kept_like)
    if not hasattr(torch.ops.torchvision, "roi_align"):
        torch.library.define(
            "torchvision::roi_align",
            "(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width,"
            " int sampling_ratio, bool aligned) -> Tensor",
        )
        torch.library.impl("torchvision::roi_align", "cpu", roi_align)
        torch.library.register_fake("torchvision::roi_align", pooled_like)
