"""Image files must become the tensors that torchvision makes of them. Its transforms are these Pillow calls."""

import functools
import json
import struct
import subprocess

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from safetensors import safe_open

import hexcast as hx
from harness import BUILD, ROOT, export_case, hexcast, hexcast_error, hexcast_json, run_program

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


def reference(path, resize, crop, mode="RGB", resample=Image.Resampling.BILINEAR):
    """Resize(resize), CenterCrop(crop) and ToTensor."""
    image = ImageOps.exif_transpose(Image.open(path)).convert(mode)
    size = [resize * side // min(image.size) for side in image.size]
    left, top = (round((side - crop) / 2) if side >= crop else -((crop - side) // 2) for side in size)
    image = image.resize(size, resample).crop((left, top, left + crop, top + crop))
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


def bitmap_of_16_bits(width, height, *masks):
    """A kind of BMP that Pillow reads, but does not write."""
    header = struct.pack(f"<IiiHHI20x{len(masks)}I", 40, width, height, 1, 16, 3 if masks else 0, *masks)
    rows = np.random.default_rng(0).bytes(2 * width * abs(height))
    return struct.pack("<2sI4xI", b"BM", 14 + len(header) + len(rows), 14 + len(header)) + header + rows


@pytest.mark.parametrize(("channels", "wanted"), [(3, "RGB"), (1, "L")])
def test_every_colour_mode(echo, tmp_path, channels, wanted):
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        noise(30, 20, mode).save(tmp_path / f"{mode}.png")
    for mode in ("1", "L", "P", "RGB", "RGBA"):
        noise(30, 20, mode).save(tmp_path / f"{mode}.bmp")
    for mode in ("L", "RGB", "CMYK"):
        for subsampling in range(3):
            noise(30, 20, mode).save(tmp_path / f"{mode}{subsampling}.jpg", subsampling=subsampling)
    for mode in ("RGB", "RGBA"):
        noise(30, 20, mode).save(tmp_path / f"{mode}.webp")
        noise(30, 20, mode).save(tmp_path / f"{mode}-lossless.webp", lossless=True)
    noise(30, 20, "P").save(tmp_path / "transparent.png", transparency=3)
    (tmp_path / "16.bmp").write_bytes(bitmap_of_16_bits(30, 20))
    (tmp_path / "top-down.bmp").write_bytes(bitmap_of_16_bits(30, -20, 0xF800, 0x7E0, 0x1F))
    expected = np.stack([reference(path, 16, 16, wanted) for path in sorted(tmp_path.iterdir())])
    np.testing.assert_array_equal(run_program(echo(2, channels, 16, 16), tmp_path)["output_0"], expected)


@pytest.mark.parametrize("extension", ["png", "JPG", "webp"])
def test_every_exif_orientation(echo, tmp_path, extension):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Make] = "camera"
        exif[ExifTags.Base.Orientation] = orientation
        exif.endian = "<" if orientation % 2 else ">"
        noise(40, 26).save(tmp_path / f"{orientation}.{extension}", exif=exif, progressive=orientation > 4)
    expected = np.stack([reference(path, 16, 16) for path in sorted(tmp_path.iterdir())])
    np.testing.assert_array_equal(run_program(echo(2, 3, 16, 16), tmp_path)["output_0"], expected)


def test_a_folder_as_people_keep_one(echo, tmp_path):
    names = ["cats/A.PNG", "cats/b é.png", "cats/saved.jfif", "dogs/no extension", "dogs/puppies/c.jpg"]
    for index, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        noise(20 + index, 20).save(tmp_path / name, "PNG")
    for stray in ("Thumbs.db", "labels.txt", "cats/._A.PNG"):
        (tmp_path / stray).write_text("BMW is no bitmap, whatever it starts with")
    np.save(tmp_path / "labels.npy", np.arange(5))
    program = echo(2, 3, 16, 16)
    expected = np.stack([reference(tmp_path / name, 16, 16) for name in names])
    np.testing.assert_array_equal(run_program(program, tmp_path)["output_0"], expected)
    done = hexcast("run", program, "--input", tmp_path, "--json")
    assert "labels.npy is left out" in done.stderr
    with safe_open(program.with_suffix(".out.safetensors"), "np") as written:
        listed = json.loads(written.metadata()["files"])
    assert listed == json.loads(done.stdout)["files"] == [{"path": name, "rows": 1} for name in names]


@pytest.mark.parametrize("name", ["phone.HEIC", "scan.tiff", "animation", "more.npy"])
def test_nothing_that_could_be_a_row_is_left_out(echo, tmp_path, name):
    for other in ("a.png", "b.png"):
        noise(20, 20).save(tmp_path / other)
    if name.endswith(".npy"):
        np.save(tmp_path / name, np.zeros((1, 3, 16, 16), np.float32))
    else:
        noise(20, 20).save(tmp_path / name, "GIF")
    assert name in hexcast_error("run", echo(2, 3, 16, 16), "--input", tmp_path)["message"]


def test_a_wide_channels_last_byte_input(echo, tmp_path):
    noise(48, 48).save(tmp_path / "x.png")
    expected = noise(48, 48).resize((24, 24), Image.Resampling.BILINEAR).crop((0, 8, 24, 16))
    actual = run_program(echo(8, 24, 3, dtype=torch.uint8), tmp_path / "x.png", "--fit", "crop")["output_0"]
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


@pytest.mark.parametrize("extension", ["png", "jpg", "webp", "bmp"])
@pytest.mark.parametrize("kept", [0, 10, 900, -20])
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
        ((2, 3, 8, 24), [], "would drop 67%"),
        ((4, 5), [], "float32[4,5]"),
    ],
)
def test_images_that_cannot_feed_the_input(echo, tmp_path, shape, flags, cause):
    noise(20, 20).save(tmp_path / "x.png")
    assert cause in hexcast_error("run", echo(*shape), "--input", tmp_path, *flags)["message"]


def test_a_flipped_bit_in_a_png_is_found(echo, tmp_path):
    noise(64, 64).save(path := tmp_path / "x.png")
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)
    assert "corrupt" in hexcast_error("run", echo(2, 3, 16, 16), "--input", path)["message"]


def as_tensor(image):
    return np.asarray(image).transpose(2, 0, 1)[None].astype(np.float32) / 255


@pytest.mark.parametrize("size", [(320, 32), (33, 90), (7, 5), (24, 16), (101, 37)])
def test_stretching_and_letterboxing_are_pillows(echo, tmp_path, size):
    image, bilinear = noise(*size), Image.Resampling.BILINEAR
    image.save(path := tmp_path / "x.png")
    for flags, expected in (
        (("--fit", "stretch"), image.resize((24, 16), bilinear)),
        (("--fit", "letterbox"), ImageOps.pad(image, (24, 16), bilinear)),
        (("--fit", "letterbox", "--fill", 114), ImageOps.pad(image, (24, 16), bilinear, (114, 114, 114))),
    ):
        np.testing.assert_array_equal(run_program(echo(1, 3, 16, 24), path, *flags)["output_0"], as_tensor(expected))


APPLICATION = r"""
#include <hexcast/image.h>
#include <stdio.h>
int main(int argc, char **argv) {
    hx_program *program;
    hx_image_options images = {.size = sizeof images};
    if (argc != 2 || hx_program_load_file(argv[1], NULL, &program, NULL) != HX_OK) return 1;
    if (hx_program_image_options(program, hx_program_method(program, 0)->inputs[0], &images, NULL) != HX_OK) return 1;
    printf("%d %d ", images.fit == HX_FIT_STRETCH, images.channel_order == HX_CHANNELS_BGR);
    printf("%d %g", images.channel_count, images.std[2]);
}
"""


def test_a_program_carries_its_preprocessing(export, tmp_path):
    case = export(torch.clone, (torch.zeros(1, 3, 16, 16),))
    flags = "--fit stretch --channel-order bgr --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
    assert case.compile(*flags.split())["images"]["fit"] == "stretch"
    assert flags in hexcast("inspect", case.program).stdout
    noise(80, 20).save(path := tmp_path / "x.png")
    plain = as_tensor(noise(80, 20).resize((16, 16), Image.Resampling.BILINEAR))
    mean, std = MEAN[:, None, None], STD[:, None, None]
    expected = (plain[:, ::-1] - mean) / std

    np.testing.assert_array_equal(run_program(case.program, path)["output_0"], expected)
    np.testing.assert_array_equal(hx.load(case.program).forward.read_image(path), expected, strict=True)
    assert (
        hexcast_json("compare", case.model, case.program, "--input", path)["first_bad"] is None
    )  # it is too wide to crop
    overridden = run_program(case.program, path, "--mean", 0, "--channel-order", "rgb")["output_0"]
    np.testing.assert_array_equal(overridden, plain / std)

    link = ["-I", ROOT / "include", "-L", BUILD, "-lhexcast", f"-Wl,-rpath,{BUILD}", "-o", tmp_path / "app"]
    subprocess.run(["cc", "-xc", "-", *link], input=APPLICATION, text=True, check=True)
    assert hexcast(case.program, binary=tmp_path / "app").stdout == "1 1 3 0.225"


def test_a_frame_input_is_normalized_once(tmp_path):
    program = hx.compile(torch.nn.Identity(), torch.zeros(1, 3, 16, 16), frame_input="input", mean=MEAN, std=STD)
    program.save(tmp_path / "frames.hxp")
    noise(16, 16).save(path := tmp_path / "x.png")
    expected = (as_tensor(noise(16, 16)) - MEAN[:, None, None]) / STD[:, None, None]
    np.testing.assert_allclose(run_program(tmp_path / "frames.hxp", path)["output_0"], expected, atol=1e-5)
    np.testing.assert_allclose(program(program.forward.read_image(path)), expected, atol=1e-5)


def test_a_pte_takes_images_only_with_their_normalization(tmp_path):
    noise(16, 16).save(path := tmp_path / "x.png")
    words = ("run", ROOT / "tests/cases/pte/read_cnn/model.pte", "--input", path)
    assert "--mean" in hexcast_error(*words)["message"]
    hexcast(*words, "--mean", 0)


def test_pixels_in_a_tensor_file_are_not_taken_for_normalized_values(echo, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((2, 3, 16, 16), np.uint8))
    assert "uint8 pixels" in hexcast_error("run", echo(2, 3, 16, 16), "--input", tmp_path / "x.npy")["message"]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_bicubic_scaling_is_exact_and_is_stored(export, tmp_path, mode):
    (tmp_path / "photos").mkdir()
    for index, size in enumerate([(16, 16), (19, 16), (200, 131), (57, 333), (5, 7), (1, 1)]):
        noise(*size).save(tmp_path / f"photos/{index}.png")
    case = export(torch.clone, (torch.zeros(1, len(mode), 16, 16),))
    assert case.compile("--resize", 18, "--interpolation", "bicubic")["images"]["interpolation"] == "bicubic"
    paths = sorted((tmp_path / "photos").iterdir())
    expected = np.stack([reference(path, 18, 16, mode, Image.Resampling.BICUBIC) for path in paths])
    np.testing.assert_array_equal(run_program(case.program, tmp_path / "photos")["output_0"], expected)
