"""The encoder that both rows of a pair go through, and the head on top of it."""

from torch import Tensor, nn

from shared.detectors.interface import Batch
from shared.detectors.siamese.settings import Settings


class SiameseNetwork(nn.Module):
    def __init__(self, settings: Settings, inputs: int, *, learn_prototypes: bool = False) -> None:
        super().__init__()
        self.cosine = settings.distance == "cosine"
        self.hidden = nn.Linear(inputs, settings.hidden_size)
        self.activation = nn.SiLU() if settings.activation == "silu" else nn.ReLU(inplace=True)
        self.embedding = nn.Linear(settings.hidden_size, settings.embedding_size)
        self.head = nn.Linear(settings.embedding_size, 1) if settings.scoring == "head" else None
        # The two prototypes are this layer's weights, so that each row's gradient for them can be clipped.
        self.prototypes = nn.Linear(1, 2 * settings.embedding_size, bias=False) if learn_prototypes else None

    def forward(self, batch: Batch) -> Tensor:
        """Embeddings of shape (rows, embedding size)."""
        return self.embedding(self.activation(self.hidden(batch["numbers"])))

    def logits(self, embeddings: Tensor) -> Tensor:
        assert self.head is not None
        return self.head(embeddings.relu()).squeeze(1)

    def squared_to_prototypes(self, embeddings: Tensor) -> Tensor:
        """Shape (rows, 2): to the learned normal prototype, and to the fraud one."""
        assert self.prototypes is not None
        prototypes = self.points(self.prototypes(embeddings.new_ones(len(embeddings), 1)).view(-1, embeddings.shape[1]))
        return (
            (self.points(embeddings)[:, None] - prototypes.view(len(embeddings), 2, embeddings.shape[1]))
            .square()
            .sum(dim=2)
        )

    def points(self, embeddings: Tensor) -> Tensor:
        """Embeddings in the space where the straight distance is the study's distance."""
        return (
            embeddings * (embeddings.square().sum(dim=1, keepdim=True) + 1e-12).rsqrt() if self.cosine else embeddings
        )
