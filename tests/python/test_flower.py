"""hexcast.flower. Flower has a virtual environment of its own, so each test runs a script there."""

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from harness import ROOT, hexcast

ENV = {
    "PYTHONPATH": f"{ROOT / 'python'}:{ROOT / 'examples/fashion_mnist'}",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
}

ONE_ROUND = """
import hexcast, hexcast.flower
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, Metadata, RecordDict
from safetensors.numpy import load_file, save_file

data = load_file("data.safetensors")
app = hexcast.flower.client_app(
    lambda context: hexcast.load("program.hxp"),
    lambda context, round: [(data["x"], data["target"])],
    lambda context, program: {"num-examples": 1, "sum": float(program.state_dict()["layer.bias"].sum())},
    optimizer="sgd", lr=1, steps=7,
)
arrays = ArrayRecord({name: Array(value) for name, value in load_file("sent.safetensors").items()})

def reply_to(kind):
    config = ConfigRecord({"server-round": 1, "lr": 0.1, "epochs": 2, "output": "stolen"})
    metadata = Metadata(1, "1", 0, 1, "", "", 0, 1e12, kind)
    message = Message(RecordDict({"arrays": arrays, "config": config}), metadata=metadata)
    return app(message, Context(1, 1, {}, RecordDict(), {})).content

trained = reply_to("train")
assert trained["metrics"]["num-examples"] == 8
assert reply_to("evaluate")["metrics"]["sum"] == arrays["layer.bias"].numpy().sum()
save_file({name: array.numpy() for name, array in trained["arrays"].items()}, "reply.safetensors")
"""


def python_with_flower(*arguments, **options):
    return hexcast(*arguments, binary=ROOT / ".venv-flower/bin/python", env=ENV, **options)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(3, 2), nn.BatchNorm1d(2)
        self.register_buffer("last_input", torch.zeros(3))

    def forward(self, x):
        self.last_input.copy_(x.mean(0))
        return self.norm(self.layer(x))


def test_a_round_is_pytorchs_and_sends_none_of_the_clients_data(export):
    x, target = torch.randn(4, 3), torch.randn(4, 2)
    case, model = export(Remembering().train(), (torch.randn(4, 3),)), Remembering().train()
    case.compile("--train", "*", "--loss", "mse")
    save_file(model.state_dict(), case.folder / "sent.safetensors")
    save_file({"x": x, "target": target}, case.folder / "data.safetensors")
    python_with_flower("-c", ONE_ROUND, cwd=case.folder)

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), target).backward()
        optimizer.step()
    shared = {k: v for k, v in model.state_dict().items() if k not in ("last_input", "norm.num_batches_tracked")}
    torch.testing.assert_close(load_file(case.folder / "reply.safetensors"), shared)
    assert not (case.folder / "stolen").exists()


def test_three_clients_together_beat_each_alone():
    printed = python_with_flower(ROOT / "examples/federated/federate.py", "--rounds", 2).stdout
    scores = [float(line.split()[-1].rstrip("%")) for line in printed.splitlines()[-4:]]
    assert scores[3] > max(scores[:3])
