"""--frame-input: programs that take uint8 NHWC frames, against PyTorch on the normalized image."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from harness import NPU, hexcast_error, hexcast_json, needs_emulator, run_program, sqnr_db

MEAN, STD = (0.5, 0.4, 0.2), (0.2, 0.3, 0.25)
FLAGS = ("--frame-input", "input", "--mean", "0.5,0.4,0.2", "--std", "0.2,0.3,0.25")


def normalized(frames):
    return ((frames / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2).contiguous()


@pytest.fixture
def camera(export):
    """A case, a folder of images, and PyTorch's results on them. At this size, most outputs see the zero padding."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 4, 1)).eval()
    frames = torch.randint(256, (8, 4, 6, 3), dtype=torch.uint8)
    case = export(model, normalized(frames[:1]))
    save_file({"input": frames}, case.inputs)
    photos = case.folder / "photos"
    photos.mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame.numpy()).save(photos / f"{index}.png")
    return case, photos, model(normalized(frames)).detach().numpy()


@pytest.mark.parametrize(
    ("flags", "min_db"),
    [
        ((), 100),
        (("--precision", "w8a8"), 30),
        pytest.param((*NPU, "--require-npu"), 50, marks=needs_emulator),
        pytest.param((*NPU, "--require-npu", "--precision", "w8a8"), 30, marks=needs_emulator),
    ],
)
def test_frames_and_images_give_pytorchs_results(camera, flags, min_db):
    case, photos, expected = camera
    report = case.compile(*FLAGS, "--calib", photos, "--min-sqnr", min_db, *flags)
    assert report["npu_partitions"] == ("--soc" in flags)
    assert report["methods"][0]["inputs"] == [{"name": "input", "dtype": "uint8", "shape": [1, 4, 6, 3]}]
    actual = case.run()["output_0"]
    assert sqnr_db(expected, actual) > min_db
    assert np.array_equal(run_program(case.program, photos)["output_0"], actual)
    compared = hexcast_json("compare", case.model, case.program, "--input", photos, "--min-sqnr", min_db)
    assert compared["first_bad"] is None and len(compared["nodes"]) >= 2


def test_the_saved_sample_becomes_a_frame(camera):
    case, *_ = camera
    report = case.compile(*FLAGS)
    assert report["verified"] and report["warnings"] == []


def test_an_input_that_cannot_take_frames_is_refused(camera, export):
    def message(case, *flags, status=1):
        return hexcast_error("compile", case.model, "-o", case.program, *flags, status=status)["message"]

    assert "names no input. They are: forward:input" in message(camera[0], "--frame-input", "image", status=2)
    assert "float32[2,5]" in message(export(nn.Linear(5, 2), torch.rand(2, 5)), *FLAGS)
    assert "are for 3 channels" in message(export(nn.Conv2d(1, 2, 1), torch.rand(1, 1, 4, 4)), *FLAGS)
    assert "writes to its input" in message(export(nn.ReLU(inplace=True), torch.rand(1, 3, 4, 4)), *FLAGS)
