"""The network's parts. States have shape (clips, seconds, size), and no part lets a second see a later one."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_GATE_TEMPERATURE, _GATE_THRESHOLD = 0.5, 0.5


class Alignment(nn.Module):
    """A modality's values so far, weighted by a kernel in their age, whose width is learned."""

    def __init__(self, features: int, size: int, *, learned: bool) -> None:
        super().__init__()
        self.log_width = nn.Parameter(torch.zeros(())) if learned else None
        self.projection = nn.Linear(features + 1, size)

    def forward(self, values: Tensor, present: Tensor, seconds: int) -> tuple[Tensor, Tensor]:
        """`values` come a whole number of times a second. Also returns whether any has come by each second."""
        ends = torch.arange(1, values.shape[1] + 1, device=values.device) * seconds / values.shape[1]
        age = torch.arange(1, seconds + 1, device=values.device)[:, None] - ends
        kernel = (age < 1) if self.log_width is None else (-age.clamp_min(0) / self.log_width.exp()).exp()
        weights = kernel * (age >= 0) * present[:, None]
        mass = weights.sum(dim=2, keepdim=True)
        states = self.projection(torch.cat([weights @ values / (mass + 0.05), mass.log1p()], dim=2))
        return states, present.view(len(values), seconds, -1).amax(dim=2).cumsum(dim=1) > 0


class TransformerLayer(nn.Module):
    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.attending, self.attended = (
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size)),
            nn.Linear(size, size),
        )
        self.feeding = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 4 * size), nn.GELU(), nn.Linear(4 * size, size)
        )

    def forward(self, states: Tensor) -> Tensor:
        queries, keys, values = self.attending(states).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(rotated(queries), rotated(keys), values, is_causal=True)
        states = states + self.attended(mixed.transpose(1, 2).flatten(2))
        return states + self.feeding(states)


def rotated(vectors: Tensor) -> Tensor:
    """Rotary positions: a product of two such vectors depends only on how many seconds apart they are."""
    seconds, half = vectors.shape[-2], vectors.shape[-1] // 2
    angles = torch.arange(seconds, device=vectors.device)[:, None] * 1_000 ** (
        -torch.arange(half, device=vectors.device) / half
    )
    (first, second), cosine, sine = vectors.chunk(2, dim=-1), angles.cos().to(vectors), angles.sin().to(vectors)
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine], dim=-1)


class Recurrent(nn.Module):
    def __init__(self, cell: nn.RNNBase) -> None:
        super().__init__()
        self.cell = cell

    def forward(self, states: Tensor) -> Tensor:
        return self.cell(states)[0]


class RunningMean(nn.Module):
    def forward(self, states: Tensor) -> Tensor:
        return states.relu().cumsum(dim=1) / torch.arange(1, states.shape[1] + 1, device=states.device)[:, None]


class CrossModal(nn.Module):
    """At each second, the modalities compete for a query. Each has keys and values of its own."""

    def __init__(self, size: int, modalities: int, *, attention: bool) -> None:
        super().__init__()
        self.query = nn.Linear(size, size) if attention else None
        self.gate = (
            None
            if attention
            else nn.Sequential(nn.Linear(modalities * size, size), nn.ReLU(), nn.Linear(size, modalities))
        )
        self.own = nn.ModuleList(nn.Linear(size, (1 + attention) * size) for _ in range(modalities))
        self.output, self.norm = nn.Linear(size, size), nn.LayerNorm(size)

    def forward(self, fused: Tensor, states: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """`states` has the modalities on its third axis. Returns the new fused states, and each modality's weight."""
        values = torch.stack([layer(states[:, :, index]) for index, layer in enumerate(self.own)], dim=2)
        if self.query is None:
            assert self.gate is not None
            scores = self.gate(states.flatten(2))
        else:
            keys, values = values.chunk(2, dim=3)
            scores = (keys * self.query(fused)[:, :, None]).sum(dim=3) / fused.shape[2] ** 0.5
        weights = scores.masked_fill(~seen, -1e4).softmax(dim=2) * seen
        return self.norm(fused + self.output((weights[..., None] * values).sum(dim=2))), weights


class Evolution(nn.Module):
    """A gate gives each second to an expert in sudden change, or to one in slow build-up."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Linear(size, size // 4), nn.LayerNorm(size // 4), nn.ReLU(), nn.Linear(size // 4, 2)
        )
        self.local = nn.Sequential(
            nn.ZeroPad1d((2, 0)),
            nn.Conv1d(size, 2 * size, 3),
            nn.ReLU(),
            nn.ZeroPad1d((4, 0)),
            nn.Conv1d(2 * size, size, 5),
        )
        self.lasting = Recurrent(nn.GRU(size, size, num_layers=3, batch_first=True))

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns the soft choice of the local expert. The choice made is hard, with the soft one's gradient."""
        soft = (self.gate(states) / _GATE_TEMPERATURE).softmax(dim=2)[..., :1]
        local = (soft > _GATE_THRESHOLD) + (soft - soft.detach())
        return states + local * self.local(states.transpose(1, 2)).transpose(1, 2) + (1 - local) * self.lasting(
            states
        ), soft[..., 0]
