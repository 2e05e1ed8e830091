"""Noise and sampling from a secure generator: AES in counter mode, under a fresh key from the operating system.

Nothing here can be seeded, and there is no state for a forked process to repeat.
"""

import math
import os

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_ONE = np.float64(1).view(np.uint64)


def uniform(count: int) -> np.ndarray:
    """Strictly between 0 and 1, in steps of 2**-52."""
    cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16)))
    buffer = np.empty(count + 2, np.uint64)  # the cipher asks for one block to spare
    cipher.encryptor().update_into(bytes(8 * count), buffer.data.cast("B"))
    bits = buffer[:count]
    # Random bits under the exponent of 1 make a number from 1 to 2.
    bits >>= np.uint64(12)
    bits |= _ONE
    values = bits.view(np.float64)
    values -= 1 - 2.0**-53
    return values


def gaussian(shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal, by Box and Muller.

    Each value sums two draws, which fills the gaps that floating point leaves in one draw's tails.
    """
    count = math.prod(shape)
    radii, angles = torch.from_numpy(uniform(4 * math.ceil(count / 2))).view(2, 2, math.ceil(count / 2))
    radii, angles = radii.log_().neg_().sqrt_(), angles.mul_(2 * math.pi)
    pairs = [wave.mul_(radii).numpy() for wave in (angles.cos(), angles.sin())]
    return np.concatenate([first + second for first, second in pairs])[:count].reshape(shape)
