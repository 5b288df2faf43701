"""Federated learning with Flower: a client that trains a program on its own data. It needs the extra [flower]."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

from hexcast._data import Data
from hexcast._errors import Error, InputError
from hexcast._program import Program
from hexcast._train import train

try:
    from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
except ImportError as _error:
    raise Error(f"hexcast.flower needs `pip install flwr`: {_error}", "unsupported") from None

__all__ = ["client_app", "load_weights", "weights_of"]

# The keywords of `train` that a server may set. It may never name a file.
_SERVERS_OPTIONS = ("epochs", "steps", "lr", "momentum", "weight_decay", "clip")


def _shared_names(program: Program) -> list[str]:
    """Any other state, such as a cache or a recurrent layer's, could reveal the client's data."""
    loaded = program._open().loaded
    return [
        name for name in loaded.variables if name in loaded.trainable or name.endswith(("running_mean", "running_var"))
    ]


def weights_of(program: Program) -> ArrayRecord:
    """The program's trainable parameters and its batch norms' running statistics, under PyTorch's names."""
    values = program.state_dict()
    return ArrayRecord({name: Array(values[name]) for name in _shared_names(program)})


def load_weights(program: Program, weights: ArrayRecord) -> None:
    """Sets all that `weights_of` gives. Other entries are ignored, so a whole PyTorch `state_dict` will do."""
    names = _shared_names(program)
    for name in (name for name in names if name not in weights):
        raise InputError(f"the weights lack {name!r}: the server and its clients must train the same model")
    program.load_state_dict({name: weights[name].numpy() for name in names})


def _options_for(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    sent = {name: value for key, value in config.items() if (name := key.replace("-", "_")) in _SERVERS_OPTIONS}
    length = {"epochs": None, "steps": None} if sent.keys() & {"epochs", "steps"} else {}
    return {**defaults, **length, **sent, "seed": defaults.get("seed", 0) + config.get("server-round", 0)}


def client_app(
    load_program: Callable[[Context], Program],
    load_data: Callable[[Context, int], Data],
    evaluate: Callable[[Context, Program], Mapping[str, float]] | None = None,
    **train_options: Any,
) -> ClientApp:
    """A ClientApp for Flower's FedAvg and the strategies that derive from it.

    In each round it loads the server's weights into `load_program(context)`, calls `hexcast.train` on
    `load_data(context, round)` with a fresh optimizer, and replies with the new weights, the mean `train_loss` and
    `num-examples`. The server's config may override `epochs`, `steps`, `lr`, `momentum`, `weight_decay` and `clip`.

    `evaluate(context, program)` gives the metrics for a round of evaluation, with `num-examples` among them.
    """
    app = ClientApp()

    def with_weights_from(message: Message, context: Context) -> Program:
        program = load_program(context)
        load_weights(program, message.content["arrays"])
        return program

    def train_round(message: Message, context: Context) -> Message:
        program, config = with_weights_from(message, context), message.content.get("config", {})
        session = program._open()
        session.optimizer_state, session.trained_rows = {}, 0
        losses = train(
            program, load_data(context, config.get("server-round", 0)), **_options_for(config, train_options)
        )
        metrics = MetricRecord({"train_loss": fmean(losses), "num-examples": session.trained_rows})
        return Message(RecordDict({"arrays": weights_of(program), "metrics": metrics}), reply_to=message)

    app.train()(train_round)
    if evaluate:

        def evaluate_round(message: Message, context: Context) -> Message:
            metrics = MetricRecord(dict(evaluate(context, with_weights_from(message, context))))
            return Message(RecordDict({"metrics": metrics}), reply_to=message)

        app.evaluate()(evaluate_round)
    return app
