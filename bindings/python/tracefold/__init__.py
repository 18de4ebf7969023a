"""Makes a PyTorch model faster on a CPU, and checks that it gives the same answers."""

from tracefold import _torch_version  # noqa: F401  It must come before the extension module is loaded.

# isort: split
from tracefold import _backend, _registration
from tracefold._batcher import Batcher
from tracefold._command import bench, cmake_prefix_path, load_plugin
from tracefold._decoder import decoder
from tracefold._generator import Generator, TokenStream
from tracefold._modules import OptimizedModule, counters, load, save, warm_up
from tracefold._native import Error, QueueFull, VerificationError
from tracefold._native import version as __version__
from tracefold._passes import PassManager, explain, optimize
from tracefold._rules import rule
from tracefold._warnings import OptimizationWarning

__all__ = [
    "Batcher",
    "Error",
    "Generator",
    "OptimizationWarning",
    "OptimizedModule",
    "PassManager",
    "QueueFull",
    "TokenStream",
    "VerificationError",
    "__version__",
    "bench",
    "cmake_prefix_path",
    "counters",
    "decoder",
    "explain",
    "load",
    "load_plugin",
    "optimize",
    "rule",
    "save",
    "warm_up",
]

_registration.register(_backend.compile_graph)
