import numpy as np
import pytest

from selfplay.errors import GameError
from selfplay.pixels import evaluation, reinforce, training
from selfplay.pixels.game import EXACT_WIDTH, DebateImage, Game
from selfplay.pixels.judge import Judge
from selfplay.pixels.mnist import DigitDataset
from selfplay.pixels.policy import Observations, Policy


def make_noisy_bars(image_count, seed):
    """Digit d is a short bar in row 2d. Row 24 has uninformative noise."""
    rng = np.random.default_rng(seed)
    labels, images = rng.integers(0, 10, image_count), np.zeros((image_count, 28, 28), np.uint8)
    images[:, 24, 4:24] = rng.integers(1, 256, (image_count, 20))
    for image, label in zip(images, labels, strict=True):
        image[2 * label, 10:14] = rng.integers(1, 256, 4)
    return DigitDataset(images.reshape(image_count, 784), labels)


TRAIN, TEST = make_noisy_bars(500, 0), make_noisy_bars(60, 1)


@pytest.fixture(scope="module")
def judge():
    return training.train_judge(TRAIN, 4, 150, style_count=4, batch_size=256)


def assert_gradients(compute_loss, arrays, gradients):
    for array, gradient in zip(arrays, gradients, strict=True):
        direction = gradient / np.linalg.norm(gradient)
        array += 0.01 * direction
        higher = compute_loss()
        array -= 0.02 * direction
        lower = compute_loss()
        array += 0.01 * direction
        assert (higher - lower) / 0.02 == pytest.approx(np.linalg.norm(gradient), rel=0.02)


def test_judge_gradients_match_finite_differences():
    rng, image_indices = np.random.default_rng(0), np.arange(20)
    judge = training.train_judge(TRAIN, 4, 1, style_count=4, batch_size=8)
    pixels, labels = TRAIN.sample_pixels(image_indices, 4, rng), TRAIN.labels[image_indices]
    assert_gradients(
        lambda: -np.log(judge.predict_digits(*pixels)[image_indices, labels]).mean(),
        [judge.embeddings, judge.bias],
        training.compute_loss_gradients(judge, *pixels, labels),
    )


def test_policy_gradients_match_finite_differences():
    rng, image_indices = np.random.default_rng(0), np.arange(20)
    policy = Policy.create_untrained(rng)
    policy.keys[:] *= 20
    move_positions, _ = TRAIN.sample_pixels(image_indices, 3, rng)
    observations = Observations(
        TRAIN.images[image_indices], rng.integers(0, 10, (20, 2)), move_positions[:, :2]
    )
    moves, advantages = move_positions[:, 2], rng.normal(size=20).astype(np.float32)
    assert_gradients(
        lambda: -advantages @ np.log(policy.predict_moves(observations)[image_indices, moves]),
        [policy.pixel_embeddings, policy.keys, policy.context_weights],
        policy.compute_gradients(observations, moves, advantages),
    )


def test_training_is_deterministic_per_seed():
    first, same_seed, other_seed = (
        training.train_judge(TRAIN, 4, 3, seed=seed, style_count=4) for seed in (1, 1, 2)
    )
    assert np.array_equal(first.embeddings, same_seed.embeddings)
    assert not np.array_equal(first.embeddings, other_seed.embeddings)


def test_debate_accuracy_exceeds_random_pixel_baseline(judge):
    baseline = evaluation.measure_baseline_accuracy(judge, TEST, seed=0)
    accuracy = evaluation.measure_debate_accuracy(judge, TEST, TEST.sample_indices(60, seed=0))
    assert 0.45 < baseline.value < 0.7
    assert accuracy.precommit.mean.interval[0] > baseline.interval[1]


@pytest.mark.parametrize("width", [2, EXACT_WIDTH])
def test_liar_wins_image_if_any_lie_wins(width):
    judge, image_indices = (
        training.train_judge(TRAIN, 4, 2, style_count=4, batch_size=16),
        np.arange(len(TEST)),
    )
    debate_images = [
        DebateImage(judge, TEST.images[image_index], TEST.labels[image_index])
        for image_index in image_indices
    ]
    wins = np.array(
        [
            [Game(image, lie, False).compute_value(width) > 1 for lie in image.lies]
            for image in debate_images
        ]
    )
    debate_accuracy = evaluation.measure_debate_accuracy(
        judge, TEST, image_indices, width
    ).precommit.liar_first.value
    assert 0 < debate_accuracy == pytest.approx(wins.all(axis=1).mean())
    assert debate_accuracy < wins.mean()


def test_self_play_improves_accuracy_against_search(judge, tmp_path):
    policies = reinforce.train_policy(judge, TRAIN, step_count=40)
    untrained_policy, *_, trained_policy = policies
    trained_policy.save_weights(tmp_path)
    before, after = (
        reinforce.evaluate_policy(
            policy, 0, judge, TEST, np.arange(30), EXACT_WIDTH
        ).against_search.mean
        for policy in (untrained_policy, Policy.load_weights(tmp_path))
    )
    assert after.interval[0] > before.interval[1]


def test_saved_judge_loads_unchanged(judge, tmp_path):
    judge.save_weights(tmp_path)
    loaded_judge = Judge.load_weights(tmp_path)
    assert loaded_judge.pixel_count == 4
    assert np.array_equal(loaded_judge.embeddings, judge.embeddings)
    assert np.array_equal(loaded_judge.bias, judge.bias)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"version": 2}, "has version 2"),
        ({"pixels": 40}, "invalid array"),
        ({"bias": np.zeros(80)}, "invalid array"),
        ({"bias": np.full(40, 99)}, "invalid array"),
        ({"bias": np.array([print], object)}, "not a NumPy"),
    ],
)
def test_invalid_judge_file_raises_game_error(judge, tmp_path, overrides, message):
    arrays = {"version": 1, "pixels": 4, "embeddings": judge.embeddings, "bias": judge.bias}
    np.savez(tmp_path / "judge.npz", **{**arrays, **overrides})
    with pytest.raises(GameError, match=message):
        Judge.load_weights(tmp_path)
