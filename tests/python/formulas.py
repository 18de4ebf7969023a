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


class Model(Formula):
    """One that has two small layers, and plain attributes."""

    def __init__(self, function, buffers=None, **attributes):
        super().__init__(function, conv=nn.Conv2d(2, 2, 1), linear=nn.Linear(4, 4), **(buffers or {}))
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()
