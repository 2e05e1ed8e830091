"""Pairs, and the loss terms. The proximal term is the trainer's, for every detector."""

from functools import cache

import torch
from torch import Tensor

PAIRED_ROWS = 32
"""Every two of this many rows from a batch form a pair."""


def paired_rows(labels: Tensor) -> tuple[Tensor, int]:
    """Rows to pair, frauds first, and how many are frauds: up to half, so that all kinds of pair occur."""
    order, frauds = labels.argsort(descending=True, stable=True), int(labels.sum())
    if len(order) <= PAIRED_ROWS:
        return order, frauds
    kept = max(min(frauds, PAIRED_ROWS // 2), PAIRED_ROWS - (len(order) - frauds))
    return torch.cat([order[:kept], order[len(order) - PAIRED_ROWS + kept :]]), kept


def squared_distances(points: Tensor) -> Tensor:
    """Shape (n, n), from points of shape (n, d)."""
    products = points @ points.T
    lengths = products.diagonal()
    return torch.add(lengths[:, None] + lengths, products, alpha=-2)


@cache
def _pair_weights(rows: int, frauds: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Weights of the like pairs and of the unlike pairs, each flattened. Every kind present counts equally."""
    is_fraud = (torch.arange(rows) < frauds).long()
    kind = (is_fraud[:, None] + is_fraud).fill_diagonal_(3).flatten()  # a row with itself is no pair
    counts = kind.bincount(minlength=4)
    weights = (kind < 3) / (counts[kind] * counts[:3].count_nonzero().clamp_min(1))
    return (weights * (kind != 1)).to(device), (weights * (kind == 1)).to(device)


def contrastive_loss(squared: Tensor, frauds: int, margin: float) -> Tensor:
    """The mean over the kinds of pair: normal-normal, normal-fraud and fraud-fraud. Frauds come first."""
    like, unlike = _pair_weights(len(squared), frauds, squared.device)
    squared = squared.flatten()
    # The floor keeps the square root's gradient finite where two embeddings coincide.
    too_near = squared.clamp(min(1e-8, margin**2), margin**2).sqrt() - margin
    return like @ squared + unlike @ too_near.square()


def entropy_loss(squared: Tensor, bandwidth: float) -> Tensor:
    """The mean of -log density under a Gaussian kernel estimate, up to a constant. Zero when collapsed."""
    return -(squared * (-0.5 / bandwidth**2)).exp().mean(dim=1).log().mean()


def sparsity_loss(weight: Tensor) -> Tensor:
    """The sum over inputs of the length of each one's weights, from a layer's (outputs, inputs) matrix."""
    return (weight.square().sum(dim=0) + 1e-12).sqrt().sum()


def prototype_losses(squared: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The contrastive loss with each row paired with the two prototypes, so that it touches no other row."""
    own, other = (torch.where(labels == label, squared[:, 1], squared[:, 0]) for label in (1, 0))
    return own + (other.clamp(min(1e-8, margin**2), margin**2).sqrt() - margin).square()
