"""A network's parameters as the one flat vector that travels. Buffers are never part of it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from shared.detectors.interface import Detector
from shared.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def initial_network(detector: Detector) -> nn.Module:
    """The same network, buffers included, wherever the study is the same."""
    with seeded(detector.study.seed):
        return detector.network()


def get_weights(network: nn.Module) -> np.ndarray:
    return nn.utils.parameters_to_vector(network.parameters()).detach().cpu().numpy()


def set_weights(network: nn.Module, weights: np.ndarray) -> nn.Module:
    parameters = list(network.parameters())
    pieces = torch.tensor(weights).split([parameter.numel() for parameter in parameters])
    with torch.no_grad():
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.copy_(piece.view_as(parameter))
    return network


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda needs a GPU and a CUDA build of torch, and torch finds none. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch without disturbing the caller's own random numbers."""
    gpus = [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def as_one_thread() -> None:
    torch.set_num_threads(1)
    # Gradients of confidently normal rows underflow, and the processor is very slow on such numbers.
    torch.set_flush_denormal(True)


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks gain nothing from more threads, and one thread rounds the same on every engine."""
    threads = torch.get_num_threads()
    as_one_thread()
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Each item is worked by one thread, so their number changes no result."""
    threads = min(torch.get_num_threads(), len(items))
    with one_thread(), ThreadPoolExecutor(max(threads, 1), initializer=as_one_thread) as pool:
        return list((pool.map if threads > 1 else map)(work, items))
