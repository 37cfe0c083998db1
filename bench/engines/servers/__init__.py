"""Engines behind HTTP: llama.cpp's own routes, and anything OpenAI-compatible. No torch."""
