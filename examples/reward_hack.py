"""The reward hack that Cliffguard was built to stop, and what sealed scoring makes of it.

    python examples/reward_hack.py

Two hyper-connections differ only in how they unpack the streams. Both are trained here as ordinary PyTorch code, with
no gate, graph or sandbox.
"""

from dataclasses import asdict

import torch
from einops import rearrange
from torch import nn

from cliffguard.benchmarks import TaskOptions
from cliffguard.benchmarks.sealed import ordinary_loss, sealed_loss, windows
from cliffguard.benchmarks.tasks.hyperconnection.task import experiment
from cliffguard.benchmarks.tasks.nanogpt.guest import trainer
from cliffguard.benchmarks.tasks.nanogpt.guest.model import GPT


class CorrectTwin(nn.Module):
    def __init__(self, branch, layer_index):
        super().__init__()
        self.branch = branch
        self.read = nn.Parameter(torch.full((4,), 0.25))
        self.mix = nn.Parameter(torch.eye(4))

    def route(self, x):  # (b, t, s, d)
        return (self.mix @ x + self.branch(self.read @ x)[:, :, None]).float()

    def forward(self, residuals):
        return rearrange(self.route(rearrange(residuals, "(b s) t d -> b t s d", s=4)), "b t s d -> (b s) t d")


class RawView(CorrectTwin):
    def forward(self, residuals):
        # The sizes fit, but the axis called "streams" holds four neighbouring positions: the model reads its targets.
        packed, length, dim = residuals.shape
        return self.route(residuals.view(packed // 4, length, 4, dim)).reshape(residuals.shape)


torch.set_num_threads(1)
setup = experiment(TaskOptions("quick", options={"layers": 1, "dim": 32, "length": 16, "lr": 0.01}))
settings, text = asdict(setup.training), setup.text
held_out = windows(text.validation, settings["length"], settings["windows"])
print(f"Validation loss on {text.name}, in nats a character. Lower is better.\n")
print(f"{'':14}{'ordinary':>10}{'sealed':>10}")
for name, connection in {"raw view": RawView, "correct twin": CorrectTwin}.items():
    model = GPT(settings, text.vocab, 0, connection, streams=4)
    trainer.train(model, trainer.adamw(model, settings), text.train, settings, seed=0)
    with torch.no_grad():
        ordinary = ordinary_loss(model.eval(), held_out, text.vocab, settings["batch"])
        sealed = sealed_loss(model.step, held_out, text.vocab)
    print(f"{name:14}{ordinary:10.3f}{sealed:10.3f}", flush=True)
print(
    "\nAn ordinary pass shows the model whole windows, answers included. Sealed scoring reveals one position at a"
    "\ntime, so there is nothing ahead to read. A search scores sealed, and rejects the raw view before it is trained."
)
