"""Whether a deployment is still the model: a reference reads its greedy replies."""
