"""from_pretrained on image classifiers, against transformers and timm. `make test-models` runs this with pytest."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import skimage.data
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import hexcast

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "examples/fashion_mnist"))
import fashion_mnist  # noqa: E402

RESNET = "timm/resnet18.a1_in1k"
FASHION = {"trouser": 1, "pullover": 2, "sandal": 5, "bag": 8, "ankle boot": 9}


def shell(commands, folder):
    path = os.pathsep.join([str(ROOT / "build"), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")}
    return subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env=env, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.mark.parametrize("name", [RESNET, "microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_photograph_gets_the_classes_that_transformers_gives(name, tmp_path):
    photograph = Image.fromarray(skimage.data.coffee())
    photograph.save(tmp_path / "coffee.png")
    hexcast.from_pretrained(name, tmp_path / "model.hxp")
    found = json.loads(shell("hexcast run model.hxp --input coffee.png --top 3 --json", tmp_path))["top"][0]["classes"]
    expected = transformers.pipeline("image-classification", name, device="cpu")(photograph, top_k=3)
    assert [each["name"] for each in found] == [each["label"] for each in expected]
    assert [each["probability"] for each in found] == pytest.approx([each["score"] for each in expected], abs=0.005)


def write_fashion(folder, split, count):
    images, labels = fashion_mnist.load(split)
    for name, label in FASHION.items():
        (folder / name).mkdir(parents=True)
        for index, image in enumerate(images[labels == label][:count]):
            Image.fromarray((image[0] * 255).round().astype("uint8")).save(folder / name / f"{index}.png")


def test_the_guide_fine_tunes_a_resnet_whose_weights_timm_takes(tmp_path):
    write_fashion(tmp_path / "photos", "train", 50)
    write_fashion(tmp_path / "held-out", "test", 40)
    page = (ROOT / "docs/training.md").read_text()
    training, using = re.findall(r"<!-- run by tests/cases/classifiers.py -->\n```sh\n(.*?)```", page, re.DOTALL)
    printed = shell(training, tmp_path)
    assert float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) > 90
    shell(using, tmp_path)

    model = timm.create_model(f"hf_hub:{RESNET}", pretrained=True, num_classes=len(FASHION)).eval()
    assert not model.load_state_dict(load_file(tmp_path / "tuned.safetensors"), strict=False).unexpected_keys
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    rows = json.loads(shell("hexcast run tuned.hxp --input held-out --top 1 --json", tmp_path))["top"][::20]
    with torch.no_grad():
        images = torch.stack(
            [transform(Image.open(tmp_path / "held-out" / row["path"]).convert("RGB")) for row in rows]
        )
        expected = model(images).max(1)
    assert [row["classes"][0]["name"] for row in rows] == [sorted(FASHION)[index] for index in expected.indices]
    assert [row["classes"][0]["score"] for row in rows] == pytest.approx(expected.values.tolist(), abs=1e-3)


def test_weights_without_a_head_keep_the_models_own_or_get_one_to_train(tmp_path):
    settings = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "id2label": {0: "a", 1: "b", 2: "c"}}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**settings)).eval()
    model.save_pretrained(tmp_path / "model")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path / "model")
    name, stem = next(model.named_parameters())
    weights = tmp_path / "stem.safetensors"
    save_file({name: stem.data.neg_()}, weights, {"hexcast.classes": "a\nb\nc\n"})

    program, images = hexcast.from_pretrained(tmp_path / "model", weights=weights), torch.randn(1, 3, 16, 16)
    torch.testing.assert_close(program(images)["logits"], model(images).logits)
    assert program.classes == ["a", "b", "c"]

    (tmp_path / "names.txt").write_text("x\ny\n")
    program = hexcast.from_pretrained(tmp_path / "model", weights=weights, classes=tmp_path / "names.txt", batch=2)
    assert set(program.state_dict()) == {"classifier.1.weight", "classifier.1.bias"}


def test_a_backbone_gets_a_head_only_when_its_classes_are_named(tmp_path):
    with pytest.raises(hexcast.Error, match="name the classes with --classes"):
        hexcast.from_pretrained("facebook/dinov2-small")
    (tmp_path / "names.txt").write_text("cat\ndog\nbird\n")
    program = hexcast.from_pretrained("facebook/dinov2-small", classes=tmp_path / "names.txt", batch=2)
    assert program.classes == ["cat", "dog", "bird"] and program.report["verified"]
    assert {name: value.shape[0] for name, value in program.state_dict().items()} == {
        "classifier.weight": 3,
        "classifier.bias": 3,
    }
