"""The race in pfl, on resident tensors and with the fused optimiser."""

import sys
from functools import partial

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.model.pytorch import PyTorchModel

from benchmarks.race.network import BANKS, BATCH, RATE, ROUNDS, Network, load, report


def main(folder: str, seed: int) -> None:
    torch.manual_seed(seed)
    banks, network = [load(folder, index) for index in range(BANKS)], Network()

    def shuffled(index: int) -> Dataset:
        x, y = banks[index]
        order = torch.randperm(len(y))
        return Dataset((x[order], y[order]), user_id=str(index))

    data = FederatedDataset(shuffled, get_user_sampler("minimize_reuse", list(range(BANKS))))
    FederatedAveraging().run(
        algorithm_params=NNAlgorithmParams(
            ROUNDS, evaluation_frequency=ROUNDS, train_cohort_size=BANKS, val_cohort_size=0
        ),
        backend=SimulatedBackend(data, None, postprocessors=[WeightByDatapoints()]),
        model=PyTorchModel(
            network, partial(torch.optim.AdamW, fused=True), torch.optim.SGD(network.parameters(), lr=1)
        ),
        model_train_params=NNTrainHyperParams(local_num_epochs=1, local_learning_rate=RATE, local_batch_size=BATCH),
        model_eval_params=NNEvalHyperParams(local_batch_size=None),
    )
    report(network, folder)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
