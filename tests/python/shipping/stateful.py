"""A model with all that a compiled file has to hold, and calls of it."""

import torch
from torch.export import Dim

import afterglow


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(8, 8)
        self.register_buffer("total", torch.ones(8))
        self.register_buffer("rows", torch.zeros(1000, 8))
        self.eval().requires_grad_(False)
        for number, weight in enumerate(self.parameters()):  # a stored file has the same
            weight.view(-1).copy_((torch.arange(weight.numel()) * (number + 3) % 11 - 5) / 16)

    def forward(self, x):
        y = self.gru(x)[0][-1] * x.shape[0] ** -0.5
        self.total += torch.cond(x.sum() > 0, torch.asin, torch.neg, (y,))
        self.rows[: x.shape[0]] += x
        return self.total + self.rows[0]

    def above(self, limit):
        return self.total[self.total > limit]


def rows(count):
    return (torch.arange(count * 8.0).view(count, 8) % 5 - count % 4) / 4


def compile_stateful():
    sizes = ({0: Dim("n", min=1, max=1000)},)
    examples = {
        "forward": afterglow.Example((rows(3),), dynamic_shapes=sizes),
        "above": (torch.tensor(1.0),),
    }
    return afterglow.compile_methods(Stateful(), examples, fallback=False)
