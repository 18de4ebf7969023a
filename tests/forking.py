"""Run as a program: forks after a call on several threads, and calls the module in both processes."""

import os
import signal

import torch

import tracefold

torch.set_num_threads(2)
torch.set_grad_enabled(False)
model, x = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3), torch.nn.Softplus()).eval(), torch.randn(1, 16, 96, 96)
fast = tracefold.optimize(model, x)
expected = fast(x)
child = os.fork()
signal.alarm(60)
agrees = torch.allclose(fast(x), expected)
if child == 0:
    os._exit(0 if agrees else 1)
assert agrees
assert os.waitpid(child, 0)[1] == 0
