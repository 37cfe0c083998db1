"""The arithmetic of building a retriever: codes from embeddings, and output rows from hidden states."""

import math

import torch
from torch import Tensor

RIDGE = 0.1  # per example, on features of unit variance. Less memorises better, but amplifies rounding.
CONFIDENCE = 10.0


def assign_codes(embeddings: Tensor, seed: int) -> tuple[Tensor, Tensor, int]:
    """Two codes for each row [rows, width] by residual k-means, no pair twice; and the codes per level."""
    generator = torch.Generator().manual_seed(seed)
    clusters = min(len(embeddings), math.ceil(2 * math.sqrt(len(embeddings))))
    centres = _k_means(embeddings, clusters, generator)
    first = torch.cdist(embeddings, centres).argmin(1)
    codes = max(clusters, int(first.bincount().max()))
    residuals = embeddings - centres[first]
    distances = torch.cdist(residuals, _k_means(residuals, codes, generator))
    second = torch.empty_like(first)
    taken = torch.zeros(clusters, codes, dtype=torch.bool)
    for row in distances.min(1).values.argsort(stable=True).tolist():  # the nearest row gets a contested code
        second[row] = distances[row].masked_fill(taken[first[row]], math.inf).argmin()
        taken[first[row], second[row]] = True
    return first, second, codes


def fit_head(hidden: Tensor, labels: Tensor, codes: int) -> Tensor:
    """Rows [codes, width] whose products with the states [examples, width] are logits of the labels.

    Ridge regression onto one-hot labels, scaled so that the right label's logit is CONFIDENCE on average.
    """
    spread = hidden.double().std(0, correction=0).clamp(min=1e-6)
    features = hidden.double() / spread
    targets = torch.nn.functional.one_hot(labels, codes).double() - 1 / codes
    penalty = RIDGE * len(features) * torch.eye(features.shape[1], dtype=torch.float64)
    weights: Tensor = torch.linalg.solve(features.T @ features + penalty, features.T @ targets)
    fitted = (features @ weights).gather(1, labels[:, None]).mean().clamp(min=1e-6)
    return (CONFIDENCE / fitted * weights.T / spread).float()


def _k_means(points: Tensor, k: int, generator: torch.Generator, rounds: int = 25) -> Tensor:
    centres = points[torch.randperm(len(points), generator=generator)[:k]]
    for _ in range(rounds):
        nearest = torch.cdist(points, centres).argmin(1)
        sizes = nearest.bincount(minlength=k)[:, None]
        means = torch.zeros_like(centres).index_add(0, nearest, points) / sizes.clamp(min=1)
        centres = torch.where(sizes > 0, means, centres)
    return centres
