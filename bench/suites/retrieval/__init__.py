"""A generative retriever against its reference lists."""
