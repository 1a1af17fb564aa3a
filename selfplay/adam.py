"""The Adam optimizer (Kingma and Ba 2015)."""

import numpy as np

from selfplay.arrays import Floats, jit_compile

BETA_1, BETA_2 = np.float32(0.9), np.float32(0.999)


class Adam:
    """Updates its contiguous parameter arrays in place."""

    def __init__(self, parameters: list[Floats], epsilon: float = 1e-8) -> None:
        self._state = [(array, np.zeros_like(array), np.zeros_like(array)) for array in parameters]
        self._epsilon = np.float32(epsilon)
        self._step_count = 0

    def apply_gradients(self, gradients: list[Floats], learning_rate: float) -> None:
        self._step_count += 1
        step_size = np.float32(
            learning_rate * (1 - BETA_2**self._step_count) ** 0.5 / (1 - BETA_1**self._step_count)
        )
        for arrays, gradient in zip(self._state, gradients, strict=True):
            values, first_moment, second_moment = (array.ravel() for array in arrays)
            _update_parameters(
                values, first_moment, second_moment, gradient.ravel(), step_size, self._epsilon
            )


@jit_compile
def _update_parameters(
    values: Floats,
    first_moment: Floats,
    second_moment: Floats,
    gradient: Floats,
    step_size: np.float32,
    epsilon: np.float32,
) -> None:
    unit = np.float32(1)
    # Stops the moments of unused parameters from decaying into slow denormal floats.
    denormal_guard = np.float32(1e-18)
    for i in range(len(values)):
        derivative = gradient[i] + denormal_guard
        first_moment[i] = BETA_1 * first_moment[i] + (unit - BETA_1) * derivative
        second_moment[i] = (
            BETA_2 * second_moment[i] + (unit - BETA_2) * derivative * derivative + denormal_guard
        )
        values[i] -= step_size * first_moment[i] / (np.sqrt(second_moment[i]) + epsilon)
