"""Image files must become the tensors that torchvision makes of them. Its transforms are these Pillow calls."""

import functools

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from harness import export_case, hexcast, hexcast_error, run_program

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """The program that returns an input of this shape."""

    @functools.cache
    def build(*shape, dtype=torch.float32):
        case = export_case(tmp_path_factory.mktemp("case"), torch.clone, (torch.zeros(shape, dtype=dtype),))
        case.compile("--no-verify")
        return case.program

    return build


def noise(width, height, mode="RGB"):
    pixels = np.random.default_rng([width, height]).integers(0, 256, (height, width, 4), np.uint8)
    image = Image.fromarray(pixels)
    return image if mode == "RGBA" else image.convert("RGB").convert(mode)


def reference(path, resize, crop, mode="RGB"):
    """Resize(resize), CenterCrop(crop) and ToTensor."""
    image = ImageOps.exif_transpose(Image.open(path)).convert(mode)
    size = [resize * side // min(image.size) for side in image.size]
    left, top = (round((side - crop) / 2) if side >= crop else -((crop - side) // 2) for side in size)
    image = image.resize(size, Image.Resampling.BILINEAR).crop((left, top, left + crop, top + crop))
    return np.atleast_3d(image).transpose(2, 0, 1).astype(np.float32) / 255


@pytest.mark.parametrize("resize", [16, 21, 11])
def test_resizing_and_cropping_are_exact(echo, tmp_path, resize):
    sizes = [(16, 16), (17, 16), (19, 16), (200, 131), (57, 333), (5, 7), (1, 1)]
    for index, size in enumerate(sizes):
        noise(*size).save(tmp_path / f"{index}.png")
    flags = ["--resize", resize, "--crop", 16, "--mean", "0.485,0.456,0.406", "--std", 0.229, 0.224, 0.225]
    actual = run_program(echo(2, 3, 16, 16), tmp_path, *flags)["output_0"]
    expected = np.stack([reference(path, resize, 16) for path in sorted(tmp_path.iterdir())])
    np.testing.assert_array_equal(actual, (expected - MEAN[:, None, None]) / STD[:, None, None])


@pytest.mark.parametrize(("channels", "wanted"), [(3, "RGB"), (1, "L")])
def test_every_colour_mode(echo, tmp_path, channels, wanted):
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        noise(30, 20, mode).save(tmp_path / f"{mode}.png")
    noise(30, 20).save(tmp_path / "windows.bmp")
    expected = np.stack([reference(path, 16, 16, wanted) for path in sorted(tmp_path.iterdir())])
    np.testing.assert_array_equal(run_program(echo(2, channels, 16, 16), tmp_path)["output_0"], expected)


@pytest.mark.parametrize(("extension", "levels"), [("png", 0), ("JPG", 2)])
def test_every_exif_orientation(echo, tmp_path, extension, levels):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Make] = "camera"
        exif[ExifTags.Base.Orientation] = orientation
        exif.endian = "<" if orientation % 2 else ">"
        noise(40, 26).save(tmp_path / f"{orientation}.{extension}", exif=exif, progressive=orientation > 4)
    expected = np.stack([reference(path, 16, 16) for path in sorted(tmp_path.iterdir())])
    # JPEG decoders round differently.
    np.testing.assert_allclose(run_program(echo(2, 3, 16, 16), tmp_path)["output_0"], expected, atol=levels / 254)


def test_a_folder_as_people_keep_one(echo, tmp_path):
    names = ["cats/A.PNG", "cats/b é.png", "dogs/puppies/c.Png"]
    for index, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        noise(20 + index, 20).save(tmp_path / name, "PNG")
    for stray in ("Thumbs.db", "labels.txt", "cats/._A.PNG", "labels.npy", "phone.HEIC"):
        (tmp_path / stray).write_text("stray")
    program = echo(2, 3, 16, 16)
    expected = np.stack([reference(tmp_path / name, 16, 16) for name in names])
    np.testing.assert_array_equal(run_program(program, tmp_path)["output_0"], expected)
    warnings = hexcast("run", program, "--input", tmp_path).stderr
    assert "labels.npy is left out" in warnings and "phone.HEIC is left out" in warnings


def test_a_wide_channels_last_byte_input(echo, tmp_path):
    noise(48, 48).save(tmp_path / "x.png")
    expected = noise(48, 48).resize((24, 24), Image.Resampling.BILINEAR).crop((0, 8, 24, 16))
    actual = run_program(echo(8, 24, 3, dtype=torch.uint8), tmp_path / "x.png")["output_0"]
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


@pytest.mark.parametrize("extension", ["png", "jpg"])
@pytest.mark.parametrize("kept", [0, 10, 900])
def test_a_damaged_image_is_named(echo, tmp_path, extension, kept):
    noise(64, 64).save(tmp_path / "good.png")
    bad = tmp_path / f"half.{extension}"
    noise(64, 64).save(bad)
    bad.write_bytes(bad.read_bytes()[:kept])
    error = hexcast_error("run", echo(2, 3, 16, 16), "--input", tmp_path)
    assert error["code"] == "bad_file" and bad.name in error["message"]


@pytest.mark.parametrize(
    ("shape", "flags", "cause"),
    [
        ((2, 3, 16, 16), ["--crop", 8], "--crop is 8"),
        ((2, 1, 16, 16), ["--mean", "1,2,3"], "for 3 channels"),
        ((4, 5), [], "float32[4,5]"),
    ],
)
def test_images_that_cannot_feed_the_input(echo, tmp_path, shape, flags, cause):
    noise(20, 20).save(tmp_path / "x.png")
    assert cause in hexcast_error("run", echo(*shape), "--input", tmp_path, *flags)["message"]
