"""Trains one Fashion-MNIST classifier across three client processes and a Flower server, all on this machine.

Each client holds only three or four of the ten classes. The example fails unless together they beat each one alone.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import fashion_mnist
import hexcast

# Flower reads these as it is imported. Without them it would report its use to its makers, and ask them for updates.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

import apps

HOST = "127.0.0.1"
CLASSES = [(0, 3, 5, 8), (1, 4, 7), (2, 6, 9)]
MODEL = Path(fashion_mnist.__file__).with_name("classifier.pt2")


def untrained_program() -> hexcast.Program:
    """The demo's network, with all that it has learned replaced by a fresh start."""
    generator, weights = np.random.default_rng(0), {}
    for name, value in hexcast.compile(MODEL, train="*", loss="cross-entropy").state_dict().items():
        if value.ndim > 1:
            weights[name] = generator.normal(0, value[0].size ** -0.5, value.shape)
        elif name.endswith("weight"):  # a batch norm's
            weights[name] = weights[name.replace("weight", "running_var")] = np.ones_like(value)
            weights[name.replace("weight", "running_mean")] = np.zeros_like(value)
        else:
            weights[name] = np.zeros_like(value)
    return hexcast.compile(MODEL, weights=weights, train="*", loss="cross-entropy")


def accuracy(program: hexcast.Program, images: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([program(image[None]).argmax() == label for image, label in zip(images, labels, strict=True)]))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: list[str], log: Path) -> Iterator[int]:
    """Runs one of Flower's programs on a free port, which it yields once that answers."""
    port = free_port()
    command = [*command, "--insecure", "--host", HOST, "--port", str(port)]
    with log.open("a") as output, subprocess.Popen(command, stdout=output, stderr=output, process_group=0) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex((HOST, port)) == 0:
                        break
                time.sleep(0.1)
            else:
                sys.exit(f"{command[0]} did not start:\n{log.read_text()}")
            yield port
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)


def federate(folder: Path, program: Path, shards: list[Path], rounds: int) -> hexcast.Program:
    os.environ |= {"FLWR_HOME": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    log, output = folder / "flower.log", folder / "federated.hxp"

    def config(**values: object) -> str:
        return " ".join(f"{name}={json.dumps(value, default=str)}" for name, value in values.items())

    with ExitStack() as running:
        port = running.enter_context(serving(["flower-superlink", "--disable-runtime-dependency-installation"], log))
        for shard in shards:
            node = ["--superlink", f"{HOST}:{port}", "--node-config", config(program=program, data=shard)]
            running.enter_context(serving(["flower-supernode", *node], log))
        connection = f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{HOST}:{port}"\ninsecure = true\n'
        (folder / "config.toml").write_text(connection)
        run = config(program=program, output=output, clients=len(shards), rounds=rounds)
        subprocess.run(["flwr", "run", Path(__file__).parent, "here", "--stream", "--run-config", run], check=True)
    if not output.exists():
        sys.exit(f"The run failed:\n{log.read_text()}")
    return hexcast.load(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--images", type=int, default=6000, help="how many training images the clients have in all")
    options = parser.parse_args()
    (images, labels), test = fashion_mnist.load("train", options.images), fashion_mnist.load("test")

    with tempfile.TemporaryDirectory() as name:
        folder, scores = Path(name), {}
        program, shards = folder / "untrained.hxp", [folder / f"client{i}.safetensors" for i in range(len(CLASSES))]
        untrained_program().save(program)
        for classes, shard in zip(CLASSES, shards, strict=True):
            rows = np.isin(labels, classes)
            save_file({"image": images[rows], "target": labels[rows]}, shard)
            alone = hexcast.load(program)
            hexcast.train(alone, apps.batches(str(shard), 0), epochs=options.rounds, **apps.TRAINING)
            scores[f"The client with classes {classes}, alone"] = accuracy(alone, *test)
        together = accuracy(federate(folder, program, shards, options.rounds), *test)

    print(f"\nAccuracy on {len(test[1])} test images of all ten classes:")
    for who, score in (scores | {"All three together": together}).items():
        print(f"  {who}: {score:.1%}")
    if together <= max(scores.values()):
        sys.exit("Training together did not help.")


if __name__ == "__main__":
    main()
