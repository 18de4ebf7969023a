"""Makes and reads the TorchScript files that users bring. PyTorch now keeps these in private modules."""

from torch._jit_internal import export
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["export", "freeze", "load", "save", "script", "trace"]
