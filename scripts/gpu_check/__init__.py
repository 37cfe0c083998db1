"""Checks every CUDA path on this machine's GPU, and profiles a decoding step: `python -m scripts.gpu_check`.

It needs no network and no install: torch, transformers, aiohttp, filelock, nvidia-ml-py, psutil and pyarrow suffice.
The models have the shapes of SmolLM2-135M and random weights, so their speed and rounding are realistic.
"""
