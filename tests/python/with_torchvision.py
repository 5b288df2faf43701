"""The real torchvision ops. They need another PyTorch than the tests have, so `make test-models` runs this file."""

import torch
from torchvision import ops

from conformance.checking import PASSED, check_entry
from conformance.exporting import Call, export_entry
from harness import HEXCAST


def test_torchvision_ops_agree_with_pytorch(tmp_path):
    torch.manual_seed(0)
    x = torch.randn(2, 4, 7, 9)
    boxes = torch.tensor([[0, 1, 2, 11, 9], [1, -6, -5, 25, 20], [1, 3, 3, 3.5, 3.2], [0, 0, 8, 6, 14.5]])
    weight, offsets, mask = torch.randn(6, 2, 3, 2), 2 * torch.randn(2, 24, 4, 11), torch.rand(2, 12, 4, 11)
    window = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}
    crowd, scores = (torch.rand(300, 2, 2) * 30).cumsum(1).flatten(1), torch.rand(300)
    calls = [
        Call(ops.roi_align, (x, boxes, (3, 2), 0.5, 2, False), {}),
        Call(ops.roi_align, (x, boxes, (2, 4), 1.0, 1, True), {}),
        Call(ops.roi_align, (x, boxes, (3, 2), 0.5, -1, False), {}),
        Call(ops.roi_align, (x, boxes, (2, 4), 1.0, 0, True), {}),
        Call(ops.nms, (crowd, scores, 0.3), {}),
        Call(ops.batched_nms, (crowd, scores, torch.randint(3, (300,)), 0.3), {}),
        Call(ops.deform_conv2d, (x, offsets, weight, torch.randn(6)), window | {"mask": mask}),
        Call(ops.deform_conv2d, (x, offsets[:, :12], weight), window),
    ]
    verdicts = check_entry([HEXCAST], export_entry("torchvision", calls, tmp_path))
    assert [verdict.outcome for verdict in verdicts] == [PASSED] * len(calls)
