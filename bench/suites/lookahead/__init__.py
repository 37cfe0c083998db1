"""Look-ahead against greedy decoding on reasoning problems."""
