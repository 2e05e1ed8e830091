"""AdamW as one fused call. It equals `torch.optim.AdamW`, which takes over a second to import."""

from collections.abc import Sequence

import torch
from torch import Tensor


class AdamW:
    def __init__(self, parameters: Sequence[Tensor], *, weight_decay: float, epsilon: float, momentum: float) -> None:
        self.parameters = list(parameters)
        self._weight_decay, self._epsilon, self._momentum = weight_decay, epsilon, momentum
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = torch.zeros((), device=parameters[0].device)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        self._steps.add_(1)
        torch._fused_adamw_(
            self.parameters,
            # The kernel walks memory in order, so each gradient must be laid out as its parameter is.
            [gradient.contiguous() for gradient in gradients],
            self._means,
            self._squares,
            [],
            [self._steps] * len(self.parameters),
            lr=learning_rate,
            beta1=self._momentum,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )
