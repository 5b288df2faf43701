"""Training from a folder of images in class folders, the class names, flips and crops, and `run --top`."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import hexcast as hx
from harness import NPU, export_case, hexcast, hexcast_error, hexcast_json, needs_emulator

SIZE, BATCH = 8, 4
# Their byte order is not that of their paths: "blue sky/" comes before "blue/".
COLOURS = {"Red": (200, 30, 30), "blue": (30, 30, 200), "blue sky": (120, 200, 250), "grün": (30, 200, 30)}
NORMALIZE = ("--mean", 0.5, "--std", 0.25)


def write_classes(folder, colours, count, seed=0):
    """Returns the images as the model takes them, and their labels, in the order of the paths."""
    generator, written = np.random.default_rng(seed), {}
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = (generator.normal(colour, 30, (SIZE, SIZE, 3))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
            written[f"{name}/{index}.png"] = (torch.tensor(pixels).permute(2, 0, 1) / 255 - 0.5) / 0.25, name
    images, names = zip(*(written[path] for path in sorted(written)), strict=True)
    return torch.stack(images), torch.tensor([sorted(COLOURS).index(name) for name in names])


def classifier(classes=4, *last):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, classes), *last)


def trainable(folder, model, *flags):
    case = export_case(folder, model, (torch.randn(BATCH, 3, SIZE, SIZE),))
    case.compile("--train", "*", "--loss", "cross-entropy", *NORMALIZE, *flags)
    return case


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return trainable(tmp_path_factory.mktemp("case"), classifier())


def train(case, data, output, *flags):
    return hexcast_json("train", case.program, "--data", data, "-o", output, *flags)


def top(program, data, *flags):
    return hexcast_json("run", program, "--input", data, "--top", 2, *flags)["top"]


def test_the_steps_are_pytorchs_on_an_image_folder(case, tmp_path):
    images, labels = write_classes(tmp_path / "photos", COLOURS, 5)
    (tmp_path / "photos/__MACOSX").mkdir()
    (tmp_path / "photos/blue/Thumbs.db").write_bytes(b"\0" * 40)
    (tmp_path / "photos/blue/._0.png").write_bytes(b"\0" * 40)
    report = train(case, tmp_path / "photos", tmp_path / "w", "--no-shuffle", "--optimizer", "sgd", "--lr", 0.05)

    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for batch, target in zip(images.split(BATCH), labels.split(BATCH), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), target).backward()
        optimizer.step()
    torch.testing.assert_close(load_file(tmp_path / "w"), dict(model.state_dict()))
    assert report["classes"] == sorted(COLOURS)


def test_the_names_go_from_the_folders_to_the_weights_to_the_program(case, tmp_path):
    write_classes(tmp_path / "photos", COLOURS, 5)
    write_classes(tmp_path / "some", {name: COLOURS[name] for name in ("grün", "blue")}, 3, seed=1)
    flags = ("--eval", tmp_path / "some", "--epochs", 10, "--lr", 0.01, "--flip", "--random-crop", 0.5)
    assert train(case, tmp_path / "photos", tmp_path / "w", *flags)["after"]["accuracy"] == 1

    hexcast("compile", case.model, "-o", tmp_path / "tuned.hxp", "--weights", tmp_path / "w", *NORMALIZE)
    assert hx.load(tmp_path / "tuned.hxp").classes == sorted(COLOURS)
    for program, *weights in ((case.program, "--weights", tmp_path / "w"), (tmp_path / "tuned.hxp",)):
        rows = top(program, tmp_path / "some", *weights)
        assert [row["path"] for row in rows] == [f"{name}/{i}.png" for name in ("blue", "grün") for i in range(3)]
        assert all(row["path"].startswith(row["classes"][0]["name"] + "/") for row in rows)
    lines = hexcast("run", tmp_path / "tuned.hxp", "--input", tmp_path / "some", "--top", 1).stdout.splitlines()
    assert lines[1].startswith("blue/0.png: blue ") and lines[1].endswith("%") and len(lines) == 7

    more = train(case, tmp_path / "some", tmp_path / "w2", "--weights", tmp_path / "w", "--eval", tmp_path / "some")
    assert more["classes"] == sorted(COLOURS) and more["before"]["accuracy"] == 1


@pytest.mark.parametrize("last", [(), (nn.Softmax(1),), (nn.LogSoftmax(1),), (nn.Sigmoid(),)])
@pytest.mark.parametrize("flags", [(), pytest.param((*NPU, "--precision", "w8a16"), marks=needs_emulator)])
def test_the_top_classes_are_pytorchs(export, tmp_path, last, flags):
    model, images = classifier(7, *last).eval(), torch.randn(6, 3, SIZE, SIZE) * 3
    case = export(model, (images[:BATCH].clone(),))
    save_file({"input": images}, tmp_path / "x.safetensors")
    case.compile(*flags, *(("--calib", tmp_path / "x.safetensors") if flags else ()))
    scores = model(images).detach()
    expected = (scores if last and not isinstance(last[0], nn.LogSoftmax) else scores.softmax(1)).topk(2)
    rows = top(case.program, tmp_path / "x.safetensors")
    assert [row["row"] for row in rows] == list(range(6))
    assert [row["classes"][0]["index"] for row in rows] == expected.indices[:, 0].tolist()
    actual = [[each["probability"] for each in row["classes"]] for row in rows]
    np.testing.assert_allclose(actual, expected.values, atol=0.02 if flags else 1e-5)


def test_probabilities_get_no_second_softmax(export):
    def function(x):
        return (x.softmax(1) + (x * 2).softmax(1)) / 2

    x = torch.randn(3, 5)
    case = export(function, x)
    case.compile()
    actual = [[each["probability"] for each in row["classes"]] for row in top(case.program, case.inputs)]
    np.testing.assert_allclose(actual, function(x).topk(2).values, atol=1e-5)


@pytest.mark.parametrize(
    "function", [lambda x: x[x[:, 0] > 0], lambda x: torch.cat([x, -x])], ids=["bounded", "batch twice"]
)
def test_each_row_of_scores_goes_to_its_own_file(export, tmp_path, function):
    files = {"a.npy": [[1.0, 2, 0], [-1, 0, 3]], "b.npy": [[1.0, 0, 4], [2, 5, 0]], "c.npy": [[-1.0, 1, 2], [-2, 3, 1]]}
    (tmp_path / "data").mkdir()
    for name, rows in files.items():
        np.save(tmp_path / "data" / name, np.float32(rows))
    bounded = len(function(torch.zeros(2, 3))) == 0
    case = export(function, torch.ones(2 if bounded else 4, 3))
    case.compile()
    found = [(row["path"], row["classes"][0]["index"]) for row in top(case.program, tmp_path / "data")]
    expected = [(name, int(row.argmax())) for name, rows in files.items() for row in function(torch.tensor(rows))]
    assert sorted(found) == sorted(expected)


def test_a_batch_of_single_scores_is_not_a_row_of_classes(export):
    case = export(nn.Sequential(nn.Linear(3, 1), nn.Flatten(0)), torch.ones(4, 3))
    case.compile()
    error = hexcast_error("run", case.program, "--input", case.inputs, "--top", 2, status=2)
    assert "[rows, classes]" in error["message"]


@pytest.mark.parametrize(
    "saved", ["a\nb c\nö\nd", "\ufeffa\r\nb c\r\nö\r\nd\r\n", "a\rb c\rö\rd\r", " a \n\tb c\nö  \nd\n\n \n"]
)
def test_a_file_of_names_as_people_save_it(case, tmp_path, saved):
    (tmp_path / "names.txt").write_bytes(saved.encode())
    assert hx.compile(case.model, classes=tmp_path / "names.txt").classes == ["a", "b c", "ö", "d"]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("a\nb\nc\nd".encode("utf-16"), "UTF-16"),
        ("a\nb\nö\nd".encode("cp1252"), "line 3: a class's name is not in UTF-8"),
        (b"a\n\nb\nc", "line 2: a class has no name"),
        (b"a\nb\x1b[2J\nc\nd", "control character"),
        (b"a\nb\nc", "3 class names, from 'a' to 'c', but the model scores 4"),
        (b"", "names no class"),
    ],
)
def test_a_file_of_names_that_is_in_doubt_is_refused(case, tmp_path, saved, message):
    (tmp_path / "names.txt").write_bytes(saved)
    error = hexcast_error("compile", case.model, "-o", tmp_path / "p.hxp", "--classes", tmp_path / "names.txt")
    assert message in error["message"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["cat/1.png", "dog/1.png", "1.png"], "1.png has no label"),
        (["pets/cat/1.png", "pets/dog/1.png"], "one folder 'pets'"),
        (["train/cat/1.png", "train/dog/1.png", "val/cat/1.png"], "one level further down"),
        ([f"{name}/1.png" for name in "abd"], "the model scores 4 classes. Give each class a folder"),
        ([f"{name}/1.png" for name in "abcde"], "5 class names, from 'a' to 'e', but the model scores 4"),
    ],
)
def test_a_folder_that_is_laid_out_otherwise_is_refused(case, tmp_path, paths, message):
    for path in paths:
        (tmp_path / "data" / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (SIZE, SIZE)).save(tmp_path / "data" / path)
    error = hexcast_error("train", case.program, "--data", tmp_path / "data", "-o", tmp_path / "w")
    assert message in error["message"] and not (tmp_path / "w").exists()


def test_held_out_folders_never_shift_the_labels(case, tmp_path):
    images, labels = write_classes(tmp_path / "photos", COLOURS, 1)
    write_classes(tmp_path / "some", {name: COLOURS[name] for name in ("grün", "blue")}, 1)
    save_file({"input": images, "target": labels}, tmp_path / "data.safetensors")
    command = ("train", case.program, "-o", tmp_path / "w", "--eval", tmp_path / "some", "--data")
    assert "2 class names" in hexcast_error(*command, tmp_path / "data.safetensors")["message"]
    (tmp_path / "some/blue").rename(tmp_path / "some/Blue")
    assert "'Blue' is not one of the 4 classes" in hexcast_error(*command, tmp_path / "photos")["message"]


def test_a_damaged_image_is_named_before_the_first_step(case, tmp_path):
    write_classes(tmp_path / "photos", COLOURS, 12)
    (tmp_path / "photos/grün/7.png").write_bytes(b"<html>")
    error = hexcast_error("train", case.program, "--data", tmp_path / "photos", "-o", tmp_path / "w", "--steps", 1)
    assert "grün/7.png" in error["message"]


def test_a_batch_norm_takes_whole_batches(tmp_path):
    model = classifier()
    model.insert(1, nn.BatchNorm2d(4))
    case = trainable(tmp_path / "case", model.train())
    write_classes(tmp_path / "photos", dict(list(COLOURS.items())[:3]), 3)
    command = ("train", case.program, "--data", tmp_path / "photos", "-o", tmp_path / "w")
    command += ("--classes", tmp_path / "photos")
    assert "--drop-last" in hexcast_error(*command)["message"]
    assert hexcast_json(*command, "--drop-last", "--eval", tmp_path / "photos")["steps"] == 2


class WithLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values, labels):
        return nn.functional.cross_entropy(self.model(pixel_values), labels)


def test_a_model_with_its_own_loss_gets_the_labels(case, export, tmp_path):
    images, labels = write_classes(tmp_path / "photos", COLOURS, 2)
    own = export(WithLoss(classifier()), (images[:BATCH].clone(), labels[:BATCH].clone()))
    own.compile("--train", "*", "--loss", "model", *NORMALIZE)
    error = hexcast_error("train", own.program, "--data", tmp_path / "photos", "-o", tmp_path / "w")
    assert "does not show how many classes" in error["message"]
    logs = [
        train(each, tmp_path / "photos", tmp_path / f"w{i}", "--no-shuffle", "--classes", tmp_path / "photos")["log"]
        for i, each in enumerate((case, own))
    ]
    np.testing.assert_allclose(*([entry["loss"] for entry in log] for log in logs), rtol=1e-5)


class Probe(nn.Module):
    """Under SGD at a rate of 1, a step from zero leaves the images that it saw in the weight."""

    def __init__(self, shape):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self, image):
        return -(self.weight * image).sum()


@pytest.mark.parametrize("channels_last", [False, True])
def test_each_image_gets_its_own_flip_and_crop(export, tmp_path, channels_last):
    height, width, count = 20, 30, 200
    y, x = torch.meshgrid((torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij")
    images = torch.stack([x, y, x + y], -1 if channels_last else 0).expand(count, -1, -1, -1).contiguous()
    case = export(Probe(images.shape), (images,))
    case.compile("--train", "*", "--loss", "model")

    def seen(*flags):
        train(case, case.inputs, tmp_path / "w", "--optimizer", "sgd", "--lr", 1, *flags)
        weight = load_file(tmp_path / "w")["weight"]
        return weight.permute(0, 3, 1, 2) if channels_last else weight

    plain, flipped, cropped = seen(), seen("--flip"), seen("--random-crop", 0.4)
    are_flipped = (flipped != plain).flatten(1).any(1)
    assert torch.equal(flipped, torch.where(are_flipped[:, None, None, None], plain.flip(3), plain))
    assert 80 < are_flipped.sum() < 120

    widths = (cropped[:, 0, 0, -2] - cropped[:, 0, 0, 1]) * width / (width - 3)
    heights = (cropped[:, 1, -2, 0] - cropped[:, 1, 1, 0]) * height / (height - 3)
    areas, ratios = widths * heights, widths / heights
    assert 0.399 < areas.min() < 0.45 and 0.9 < areas.max() < 1.001
    assert 0.749 < ratios.min() < 0.8 and 1.25 < ratios.max() < 1.334
    assert cropped[:, 0, 0, 0].max() > 0.25 and cropped[:, 0, 0, -1].min() < 0.75
    torch.testing.assert_close(cropped[:, 2], cropped[:, 0] + cropped[:, 1])
    assert not torch.equal(cropped, seen("--random-crop", 0.4, "--seed", 1))


def test_a_resumed_run_draws_the_same_crops_and_needs_the_same_classes(case, tmp_path):
    write_classes(tmp_path / "photos", COLOURS, 3)
    flags = ("--flip", "--random-crop", 0.3)
    train(case, tmp_path / "photos", tmp_path / "whole", "--steps", 7, *flags, "--threads", 1)
    train(case, tmp_path / "photos", tmp_path / "parts", "--steps", 4, *flags)
    train(case, tmp_path / "photos", tmp_path / "parts", "--steps", 7, "--resume", *flags)
    assert (tmp_path / "whole").read_bytes() == (tmp_path / "parts").read_bytes()
    with safe_open(tmp_path / "whole", "pt") as file:
        assert file.metadata()["hexcast.classes"].splitlines() == sorted(COLOURS)
    (tmp_path / "photos/Red").rename(tmp_path / "photos/red")
    command = ("train", case.program, "--data", tmp_path / "photos", "-o", tmp_path / "parts", "--resume", *flags)
    assert "other classes" in hexcast_error(*command)["message"]


def test_a_target_for_each_pixel_is_not_left_behind_by_a_flip(export, tmp_path):
    case = export(nn.Conv2d(3, 2, 1), (torch.randn(2, 3, SIZE, SIZE),))
    case.compile("--train", "*", "--loss", "cross-entropy")
    error = hexcast_error("train", case.program, "--data", case.inputs, "-o", tmp_path / "w", "--flip", status=2)
    assert "'target' would not move" in error["message"]
