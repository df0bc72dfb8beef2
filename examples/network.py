"""A small network as the loss: after 1,000 steps, momentum with steps n^-0.5 is ahead of 1/n."""

import torch

from ratecheck import Experiment, ModuleLoss, check

torch.manual_seed(0)
inputs = torch.randn(64, 2)
targets = torch.sin(2 * inputs[:, :1]) * inputs[:, 1:]
network = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))

experiment = Experiment(
    loss=ModuleLoss(network, torch.nn.MSELoss()),
    data=(inputs, targets),
    noise="minibatch(8)",
    method="msgd(0.9)",
    step="0.1/sqrt(n)",
    versus={"step": "0.1/n"},
    at=1000,
)
result = check("E[loss] < versus", experiment)
print(result)
