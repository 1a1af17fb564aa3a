"""Additive pixel embeddings, used by both the judge and the policy.

A table has shape [2, position, feature]: one plane for intensity 0 and one for intensity 255, with
linear interpolation between them. `positions` and `intensities` have shape [game, pixel].
"""

import numpy as np

from selfplay.arrays import Bytes, Floats, Ints, jit_compile
from selfplay.pixels.mnist import IMAGE_AREA, IMAGE_SIZE


def sum_embeddings(table: Floats, positions: Ints, intensities: Bytes) -> Floats:
    """Sum the embeddings of each game's pixels. Returns shape [game, feature]."""
    sums = np.zeros((len(positions), table.shape[2]), np.float32)
    _gather_embeddings(table, positions.copy(), intensities.copy(), sums)
    return sums


def compute_table_gradient(sum_gradient: Floats, positions: Ints, intensities: Bytes) -> Floats:
    """Backpropagate `sum_gradient` through `sum_embeddings`."""
    table_gradient = np.zeros((2, IMAGE_AREA, sum_gradient.shape[1]), np.float32)
    _scatter_gradients(table_gradient, positions.copy(), intensities.copy(), sum_gradient)
    return table_gradient


def apply_gaussian_blur(table: Floats, sigma: float) -> Floats:
    """Blur `table` over image positions, so that neighboring positions share parameters.

    The kernel is symmetric, so the same function also backpropagates a gradient.
    """
    kernel = np.exp(-0.5 * (np.subtract.outer(range(IMAGE_SIZE), range(IMAGE_SIZE)) / sigma) ** 2)
    kernel = (kernel / kernel.sum(axis=1).max()).round(6).astype(np.float32)
    vertically_blurred = kernel @ table.reshape(2, IMAGE_SIZE, -1)
    return np.reshape(
        kernel @ vertically_blurred.reshape(2 * IMAGE_SIZE, IMAGE_SIZE, -1), table.shape
    )


@jit_compile
def _gather_embeddings(table: Floats, positions: Ints, intensities: Bytes, sums: Floats) -> None:
    for game in range(len(positions)):
        for pixel in range(positions.shape[1]):
            position, intensity = positions[game, pixel], np.float32(intensities[game, pixel] / 255)
            low, high, total = table[0, position], table[1, position], sums[game]
            for i in range(len(total)):
                total[i] += low[i] + intensity * (high[i] - low[i])


@jit_compile
def _scatter_gradients(
    table_gradient: Floats, positions: Ints, intensities: Bytes, sum_gradient: Floats
) -> None:
    for game in range(len(positions)):
        for pixel in range(positions.shape[1]):
            position, intensity = positions[game, pixel], np.float32(intensities[game, pixel] / 255)
            low, high, gradient = (
                table_gradient[0, position],
                table_gradient[1, position],
                sum_gradient[game],
            )
            for i in range(len(gradient)):
                low[i] += gradient[i] - intensity * gradient[i]
                high[i] += intensity * gradient[i]
