"""Pairs, and the two loss terms on them. The proximal term is the trainer's, for every detector."""

import torch
from torch import Tensor

PAIRED_ROWS = 32
"""Every two of this many rows from a batch form a pair."""


def paired_rows(labels: Tensor) -> Tensor:
    """Up to half frauds and the rest normal, so that all three kinds of pair occur on purpose."""
    order = labels.argsort(descending=True, stable=True)
    half = PAIRED_ROWS // 2
    return order if len(order) <= PAIRED_ROWS else torch.cat([order[:half], order[-half:]])


def squared_distances(points: Tensor) -> Tensor:
    """Shape (n, n), from points of shape (n, d)."""
    products = points @ points.T
    lengths = products.diagonal()
    return torch.add(lengths[:, None] + lengths, products, alpha=-2)


def contrastive_loss(squared: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The mean over the kinds of pair present: normal-normal, normal-fraud and fraud-fraud."""
    kind = (labels[:, None] + labels).long().fill_diagonal_(3)  # a row with itself is no pair
    counts = torch.zeros(4, device=kind.device).index_add_(0, kind.view(-1), squared.new_ones(kind.numel()))
    shares = 1 / (counts.clamp_min(1) * counts[:3].count_nonzero().clamp_min(1))
    shares[3] = 0
    # The floor keeps the square root's gradient finite where two embeddings coincide.
    too_near = (margin - squared.clamp_min(1e-8).sqrt()).relu().square()
    return (torch.where(kind == 1, too_near, squared) * shares[kind]).sum()


def entropy_loss(squared: Tensor, bandwidth: float) -> Tensor:
    """The mean of -log density under a Gaussian kernel estimate, up to a constant. Zero when collapsed."""
    return -(squared * (-0.5 / bandwidth**2)).exp().mean(dim=1).log().mean()
