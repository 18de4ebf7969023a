"""Holds the engines to AVX2 on a CPU that has more. ONNX Runtime and ncnn offer no way to do that."""

from __future__ import annotations

import ctypes
import os

from bench.command import LIBRARY

# For oneDNN, which OpenVINO is built on, for MKL, and for ATen.
SETTINGS = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
ENGINES = ("eager", "OpenVINO", "tracefold", "tracefold tf32")


def hold_new_processes() -> None:
    os.environ.update(SETTINGS)


def hold_our_kernels_like_the_others() -> None:
    """Call it before a module is loaded, since weights are packed for the kernels."""
    if SETTINGS.items() <= os.environ.items():
        better_than_avx2 = (1 << 9) - 1  # In Highway's numbering.
        ctypes.CDLL(str(LIBRARY))["_ZN3hwy14DisableTargetsEl"](ctypes.c_int64(better_than_avx2))
