"""The generators and discriminators. They are never aggregated, so batch normalisation is safe here."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from shared.detectors.interface import Domain

NORMAL, FRAUD, GRAY = range(3)
NOISE, CODE = 32, 4
_SLOPE = 0.2
_JUDGED_TOGETHER = {
    "financial": (Domain.PROFITABILITY, Domain.LIQUIDITY, Domain.EFFICIENCY, Domain.CASH_FLOW),
    "non-financial": (Domain.NON_FINANCIAL,),
    "textual": (Domain.SEMANTIC, Domain.TONE),
}


def modalities(domains: np.ndarray) -> list[np.ndarray]:
    """The columns of each modality that is present. The four financial groups are one."""
    merged = np.maximum(domains, Domain.CASH_FLOW)
    return [np.flatnonzero(merged == each) for each in np.unique(merged)]


def _generator(width: int, features: int) -> nn.Module:
    sizes = pairwise([NOISE + CODE + 3, width, width, width])
    hidden = (layer for pair in sizes for layer in (nn.Linear(*pair), nn.BatchNorm1d(width), nn.LeakyReLU(_SLOPE)))
    return nn.Sequential(*hidden, nn.Linear(width, features), nn.Tanh())


def _discriminator(inputs: int, width: int, outputs: int, *, spectral: bool) -> nn.Module:
    first, second, last = (
        spectral_norm(nn.Linear(*pair)) if spectral else nn.Linear(*pair)
        for pair in pairwise([inputs, width, width, outputs])
    )
    return nn.Sequential(first, nn.LeakyReLU(_SLOPE), second, nn.LeakyReLU(_SLOPE), last)


class Gan(nn.Module):
    """With `joint`, FraudGAN: seven generators and five discriminators, less those of domains that are absent."""

    def __init__(self, domains: np.ndarray, width: int, *, joint: bool, split: bool) -> None:
        super().__init__()
        features, every = len(domains), np.arange(len(domains))
        made = [np.flatnonzero(domains == each) for each in np.unique(domains)] if joint and split else [every]
        self.generators = nn.ModuleList(_generator(width, len(columns)) for columns in made)
        self._order = np.argsort(np.concatenate(made))

        parts = {name: np.flatnonzero(np.isin(domains, own)) for name, own in _JUDGED_TOGETHER.items() if joint}
        self._judged: Mapping[str, np.ndarray] = {"whole": every} | {
            name: own for name, own in parts.items() if 0 < len(own) < features
        }
        self.discriminators = nn.ModuleDict(
            {name: _discriminator(len(columns) + 3, width, 1, spectral=joint) for name, columns in self._judged.items()}
        )
        if joint:  # it tells the class, and rebuilds the sample
            self.discriminators["tasks"] = _discriminator(features, width, 3 + features, spectral=True)
        self.code_reader = _discriminator(features, width, CODE, spectral=False) if joint else nn.Identity()

    def forward(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Samples between -1 and 1, and the code that each was made from. All generators share one draw of noise."""
        noise = torch.randn(len(classes), NOISE + CODE, device=classes.device)
        seed = torch.cat([noise, functional.one_hot(classes, 3)], dim=1)
        return torch.cat([generator(seed) for generator in self.generators], dim=1)[:, self._order], noise[:, :CODE]

    def verdicts(self, samples: Tensor, classes: Tensor) -> Tensor:
        """Each adversary's logit that a sample is real: (samples, adversaries)."""
        condition = functional.one_hot(classes, 3)
        seen = {name: torch.cat([samples[:, columns], condition], dim=1) for name, columns in self._judged.items()}
        return torch.cat([self.discriminators[name](inputs) for name, inputs in seen.items()], dim=1)
