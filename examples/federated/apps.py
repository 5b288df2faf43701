"""The Flower app: what each client runs, and what the server runs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.numpy import load_file

import hexcast
import hexcast.flower

BATCH = 32
TRAINING: dict[str, Any] = {"optimizer": "sgd", "lr": 0.02, "momentum": 0.5}


def batches(path: str, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    data = load_file(path)
    order = np.random.default_rng(seed).permutation(len(data["target"]))
    for rows in np.array_split(order, len(order) // BATCH):
        yield data["image"][rows], data["target"][rows]


client = hexcast.flower.client_app(
    lambda context: hexcast.load(context.node_config["program"], threads=1),
    lambda context, round: batches(context.node_config["data"], round),
    **TRAINING,
)

server = ServerApp()


@server.main()
def average(grid: Grid, context: Context) -> None:
    config = context.run_config
    program = hexcast.load(config["program"])
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=config["clients"], min_available_nodes=config["clients"])
    result = strategy.start(grid, hexcast.flower.weights_of(program), num_rounds=config["rounds"])
    hexcast.flower.load_weights(program, result.arrays)
    program.save(config["output"])
