"""Train the judge on random pixel sets, without debates or complete images."""

from collections.abc import Callable

import numpy as np

from selfplay.adam import Adam
from selfplay.arrays import Bytes, Floats, Ints
from selfplay.pixels.embedding import apply_gaussian_blur, compute_table_gradient
from selfplay.pixels.judge import MAX_LOGIT, Judge
from selfplay.pixels.mnist import DIGIT_COUNT, IMAGE_AREA, DigitDataset

LEARNING_RATE = 0.1
BLUR_SIGMA = 0.7


def train_judge(
    dataset: DigitDataset,
    pixel_count: int,
    step_count: int,
    *,
    seed: int = 0,
    style_count: int = 64,
    batch_size: int = 4096,
    on_step: Callable[[], object] = lambda: None,
) -> Judge:
    rng = np.random.default_rng(seed)
    unblurred_parameters = (
        rng.normal(0, 0.5, (1, IMAGE_AREA, DIGIT_COUNT * style_count))
        .astype(np.float32)
        .repeat(2, axis=0)
    )
    bias = np.zeros(DIGIT_COUNT * style_count, np.float32)
    optimizer = Adam([unblurred_parameters, bias])
    for step in range(step_count):
        image_indices = rng.integers(0, len(dataset), batch_size)
        positions, intensities = dataset.sample_pixels(image_indices, pixel_count, rng)
        judge = Judge(pixel_count, apply_gaussian_blur(unblurred_parameters, BLUR_SIGMA), bias)
        embedding_gradient, bias_gradient = compute_loss_gradients(
            judge, positions, intensities, dataset.labels[image_indices]
        )
        optimizer.apply_gradients(
            [apply_gaussian_blur(embedding_gradient, BLUR_SIGMA), bias_gradient],
            LEARNING_RATE * (1 - step / step_count),
        )
        for array in (unblurred_parameters, bias):
            array.clip(-MAX_LOGIT, MAX_LOGIT, out=array)
        on_step()
    return Judge(pixel_count, apply_gaussian_blur(unblurred_parameters, BLUR_SIGMA), bias)


def compute_loss_gradients(
    judge: Judge, positions: Ints, intensities: Bytes, labels: Ints
) -> list[Floats]:
    """Return the gradients of the mean cross-entropy for the embeddings and the bias."""
    style_gradient, games = judge.predict_styles(positions, intensities), np.arange(len(labels))
    true_styles = style_gradient[games, labels]
    style_gradient[games, labels] -= true_styles / true_styles.sum(axis=1, keepdims=True)
    logit_gradient = style_gradient.reshape(len(labels), -1)
    embedding_gradient = compute_table_gradient(logit_gradient, positions, intensities)
    embedding_gradient /= len(labels)
    return [embedding_gradient, logit_gradient.mean(axis=0)]
