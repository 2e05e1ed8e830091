"""A linear term beside a network, for when frauds are too few to fit the network alone."""

import torch
from torch import Tensor, nn

_FEWEST_FRAUDS = 50
# Sizes are centred, or their weights would stand in for the negative intercept and make the unusual look safe.
_USUAL_SIZE = 0.85


class Shortcut(nn.Module):
    """It is linear in each feature and in that feature's size, since an unusual value is suspect on either side."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2, features))

    def forward(self, values: Tensor) -> Tensor:
        """Each feature's term, in the shape of `values`."""
        return values * self.weight[0] + (values.abs() - _USUAL_SIZE) * self.weight[1]


def shrinkage(shortcuts: list[Shortcut], deep: Tensor, frauds: Tensor, *, linear: float, network: float) -> Tensor:
    """A prior on the linear weights and on how far the network's own logits vary. It fades as frauds grow in number."""
    squares = sum(each.weight.square().sum() for each in shortcuts)
    return (linear * squares + network * deep.float().var(correction=0)) / frauds.clamp_min(_FEWEST_FRAUDS)
