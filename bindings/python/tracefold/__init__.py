"""Makes a PyTorch model faster on a CPU, and checks that it gives the same answers."""

from tracefold import _torch_version  # noqa: F401  It must come before the extension module is loaded.
from tracefold._command import bench, load_plugin
from tracefold._modules import OptimizedModule, counters, load, save, warm_up
from tracefold._native import Error, VerificationError
from tracefold._passes import PassManager, explain, optimize
from tracefold._warnings import OptimizationWarning

__all__ = [
    "Error",
    "OptimizationWarning",
    "OptimizedModule",
    "PassManager",
    "VerificationError",
    "bench",
    "counters",
    "explain",
    "load",
    "load_plugin",
    "optimize",
    "save",
    "warm_up",
]
