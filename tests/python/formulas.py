"""Small models that are written as a function of their parts."""

from torch import nn


class Formula(nn.Module):
    """`forward(*inputs)` is `function(self, *inputs)`. A part that is a tensor becomes a buffer."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module):
                self.add_module(name, part)
            else:
                self.register_buffer(name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)
