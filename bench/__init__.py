"""Benchmark models, and the scripts that measure tracefold on them."""
