"""`make example NAME=resnet50`: a pretrained ResNet-50, from Hugging Face to Qualcomm's emulator, on real photographs.

Compiles microsoft/resnet-50 for SM8650 in fp16 and w8a8, each as one NPU graph, and fails unless the emulator gives
PyTorch's top-1 wherever PyTorch is confident. The photographs are those that scikit-image ships; none that is
classified is calibrated on.
"""

import argparse
import json
import shlex
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms
from transformers import AutoModelForImageClassification

ROOT = Path(__file__).resolve().parents[2]
CONFIDENT = 0.8
RESIZE, CROP, MEAN, STD = 256, 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOGRAPHS = {
    "calibration": [
        "astronaut.png",
        "coins.png",
        "grass.png",
        "gravel.png",
        "hubble_deep_field.jpg",
        "ihc.png",
        "retina.jpg",
    ],
    "test": ["brick.png", "camera.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"],
}


def run(*words: object) -> None:
    command = [str(word) for word in words]
    print(f"\n$ {shlex.join(command)}", flush=True)
    subprocess.run(command, check=True)


def copy_photographs(folder: Path) -> None:
    for split, names in PHOTOGRAPHS.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copy(str(files("skimage.data") / name), folder / split)


def classify_on_emulator(hexcast: Path, folder: Path, precision: str) -> torch.Tensor:
    program, logits = folder / f"{precision}.hxp", folder / f"{precision}.safetensors"
    images = ["--config", folder / "images.json"]
    target = ["--soc", "SM8650", "--precision", precision, "--require-npu"]
    calibration = ["--calib", folder / "calibration"] if precision == "w8a8" else []
    run(hexcast, "compile", folder / "resnet50.pt2", "-o", program, *target, *calibration, *images)
    report = json.loads(subprocess.check_output([hexcast, "inspect", program, "--json"]))
    if report["npu_partitions"] != 1:
        raise SystemExit(f"{precision} is not one NPU graph")
    run(hexcast, "run", program, "--input", folder / "test", "-o", logits, *images)
    return load_file(logits)["output_0"].argmax(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hexcast", type=Path, default=ROOT / "build" / "hexcast")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "resnet50", help="where the files go")
    options = parser.parse_args()
    folder = options.folder
    copy_photographs(folder)
    (folder / "images.json").write_text(json.dumps({"resize": RESIZE, "crop": CROP, "mean": MEAN, "std": STD}))

    steps = [
        transforms.Resize(RESIZE),
        transforms.CenterCrop(CROP),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    paths = sorted((folder / "test").iterdir())
    images = torch.stack([transforms.Compose(steps)(Image.open(path).convert("RGB")) for path in paths])
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    with torch.no_grad():
        confidences, expected = model(images).logits.softmax(1).max(1)
    torch.export.save(torch.export.export(model, (images[:1].clone(),)), folder / "resnet50.pt2")

    answers = {name: classify_on_emulator(options.hexcast.resolve(), folder, name) for name in ("fp16", "w8a8")}
    print(f"\n{'':22}{'PyTorch':27}" + "".join(f"{name + ' on the emulator':22}" for name in answers))
    for index, path in enumerate(paths):
        labels = [model.config.id2label[int(top[index])].split(",")[0] for top in (expected, *answers.values())]
        print(f"{path.name:22}{confidences[index]:4.0%} " + "".join(f"{label:22}" for label in labels))

    confident = confidences >= CONFIDENT
    if not confident.any() or any((top != expected)[confident].any() for top in answers.values()):
        raise SystemExit(f"The emulator does not give PyTorch's top-1 wherever that has {CONFIDENT:.0%} or more.")
    print(f"Both agree with PyTorch on all {int(confident.sum())} photographs where it has {CONFIDENT:.0%} or more.")


if __name__ == "__main__":
    main()
