"""Ways to change one element of a large weight, which a sample of its bytes does not show."""

import torch
from torch.optim.sgd import sgd


def gradient_for(weight):
    gradient = torch.zeros_like(weight)
    gradient[7, 7] = 1
    return gradient


def step_of(kind, **options):
    def write(weight):
        weight.grad = gradient_for(weight)
        kind([weight], **options).step()

    return write


def functional_step(weight):
    plain = {"weight_decay": 0, "momentum": 0, "dampening": 0, "nesterov": False, "maximize": False}
    sgd([weight], [gradient_for(weight)], [None], fused=True, lr=0.5, **plain)


class ThroughData(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.sub_(parameter.grad)


def replace_twice(weight):
    """The last memory may well be where the first was."""
    changed = weight + gradient_for(weight)
    weight.data = changed
    weight.data = changed.clone()


#: The mode in which the weight is made and written to, and the write.
QUIET_WRITES = {
    "fused Adam": (torch.no_grad, step_of(torch.optim.Adam, lr=0.5, fused=True)),
    "foreach Adam": (torch.no_grad, step_of(torch.optim.Adam, lr=0.5, foreach=True)),
    "functional fused SGD": (torch.no_grad, functional_step),
    "optimizer through data": (torch.no_grad, step_of(ThroughData)),
    "new data": (torch.no_grad, replace_twice),
    "inference tensor": (torch.inference_mode, lambda weight: weight[7].narrow(0, 7, 1).add_(1)),
}
