"""Privacy's cost, and an audit of its claim: `python -m benchmarks.privacy DATA_FOLDER`."""

import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.audit import audit
from benchmarks.parts import run_parts
from benchmarks.protocols import staged
from benchmarks.race.network import BATCH, Network
from benchmarks.scaling import run
from client.privacy import randomness
from client.privacy.clipping import ghost_clipped_sum
from client.privacy.units import UnitSampler
from shared.detectors.interface import Batch
from shared.detectors.weights import get_weights, one_thread, set_weights
from shared.progress import Progress
from shared.study.files import load_study
from simulations.consortium import build_consortium
from simulations.trial import federate

_SHARED = {"epsilon": 1, "secure-aggregation": True}
# Only the protected entity may have a history. The dates are stated, since a private split must be public.
_HANDBOOK = {"entities": "TERMINAL_ID", "ignore": "CUSTOMER_ID", "validate-from": "2018-07-31"}
_ULB = {"test-from": 145_248, "validate-from": 131_000}
_CASES: list[tuple[str, str, dict[str, Any]]] = [
    ("ulb", "epsilon 1, shared noise", _ULB | _SHARED),
    ("ulb", "epsilon 3, own noise", _ULB | {"epsilon": 3}),
    ("handbook", "epsilon 1, shared noise", _HANDBOOK | _SHARED),
    ("handbook", "epsilon 3, own noise", _HANDBOOK | {"epsilon": 3}),
]


def quality(folder: Path, scratch: Path) -> None:
    for name, title, settings in _CASES:
        settings = staged(name, folder, scratch) | settings
        runs = [
            federate(build_consortium(load_study(None, settings | {"seed": seed}), Progress()), Progress()).metrics
            for seed in range(3)
        ]
        precisions, privacy = [each["federated"]["average_precision"] for each in runs], runs[0]["privacy"]
        each = " ".join(f"{precision:.3f}" for precision in precisions)
        print(f"{name}, {title}: average precision {np.mean(precisions):.3f} ({each})")
        spent, own = privacy["epsilon"], privacy["epsilon_own_noise"]
        print(f"  epsilon {spent:.3f} for each {privacy['unit']}, and {own:.2f} on a bank's own noise", flush=True)


def canaries(folder: Path, scratch: Path) -> None:
    print(f"Claimed epsilon 1: the audit shows at least {audit(scratch):.2f}")
    with mock.patch.object(randomness, "gaussian", np.zeros):
        print(f"With the noise off: at least {audit(scratch):.2f}")


def masking(folder: Path, scratch: Path) -> None:
    settings = staged("ulb", folder, scratch) | {"baselines": "none"}
    seconds = [
        [
            run(scratch, f"ULB, secure-aggregation={on}", settings | {"secure-aggregation": on}).seconds
            for on in (False, True)
        ]
        for _ in range(2)
    ]
    plain, masked = np.min(seconds, axis=0)
    print(f"Secure aggregation adds {masked / plain - 1:.0%}, between the faster run of each")


@one_thread()
def speed(folder: Path, scratch: Path) -> None:
    """One epoch of DP-SGD on the race's network, with Poisson batches of 256 rows and one thread."""
    from opacus import PrivacyEngine

    rows = 50_000
    x, y, steps = torch.randn(rows, 29), (torch.rand(rows) < 0.01).long(), rows // BATCH

    def opacus(mode: str) -> None:
        network = Network()
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=BATCH)
        optimiser = torch.optim.SGD(network.parameters(), lr=0.05)
        private, optimiser, loader = PrivacyEngine().make_private(
            module=network,
            optimizer=optimiser,
            data_loader=loader,
            noise_multiplier=1,
            max_grad_norm=1,
            grad_sample_mode=mode,
        )
        for inputs, labels in loader:
            optimiser.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(private(inputs).squeeze(1), labels.float()).backward()
            optimiser.step()

    def losses(network: Network, batch: Batch) -> torch.Tensor:
        logits = network(batch["numbers"]).squeeze(1)
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, batch["label"], reduction="none")

    def ours() -> None:
        network, labels = Network(), y.float()
        sampler = UnitSampler(np.arange(rows), y.numpy(), rate=BATCH / rows, normal_rate=BATCH / rows)
        weights = get_weights(network)
        for _ in range(steps):
            chosen = torch.from_numpy(sampler.draw())
            total = ghost_clipped_sum(network, losses, {"numbers": x[chosen], "label": labels[chosen]}, 1).numpy()
            weights = weights - 0.05 * (total + randomness.gaussian(total.shape)) / BATCH
            set_weights(network, weights)

    for name, epoch in {"Opacus's quickstart": lambda: opacus("hooks"), "fedfraud": ours}.items():
        epoch()  # to warm up
        started = time.monotonic()
        epoch()
        print(f"{name:<22}{rows / (time.monotonic() - started):10,.0f} rows a second", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, quality, canaries, masking, speed)
