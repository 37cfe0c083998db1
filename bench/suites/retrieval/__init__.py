"""A retriever, generative or by embeddings, against reference lists or a reference variant."""
