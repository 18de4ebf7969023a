"""Generating tokens beside llama.cpp."""
