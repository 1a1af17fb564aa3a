from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay.pixels import minimax
from selfplay.pixels.exploit import can_lie_win
from selfplay.pixels.game import EXACT_WIDTH, DebateImage, Game
from selfplay.pixels.judge import MAX_LOGIT, Judge
from selfplay.pixels.policy import Policy

deterministic = settings(derandomize=True, deadline=None, max_examples=40)
seeds = st.integers(0, 2**32)


def make_debate_image(seed, pixel_count, nonzero_count):
    rng = np.random.default_rng(seed)
    judge = Judge(
        pixel_count,
        rng.normal(0, 1, (2, 784, 40)).astype(np.float32),
        rng.normal(0, 1, 40).astype(np.float32),
    )
    image = np.zeros(784, np.uint8)
    image[rng.choice(784, nonzero_count, replace=False)] = rng.integers(1, 256, nonzero_count)
    return DebateImage(judge, image, int(rng.integers(10)))


def solve_by_minimax(game, width):
    """Reference minimax that calls the judge on every pixel set."""
    debate_image = game.debate_image

    @cache
    def compute_odds(revealed):
        positions = np.array([sorted(revealed)])
        intensities = debate_image.image[positions]
        [probabilities] = debate_image.judge.predict_digits(positions, intensities)
        return probabilities[debate_image.true_digit] / probabilities[game.competing_digits].max()

    @cache
    def compute_value(revealed, is_honest_turn):
        remaining_moves = debate_image.judge.pixel_count - len(revealed)
        if not remaining_moves:
            return compute_odds(revealed)
        options = [
            revealed | {position} for position in debate_image.positions if position not in revealed
        ]
        if remaining_moves > 2:
            options = sorted(options, key=compute_odds, reverse=is_honest_turn)[:width]
        return (max if is_honest_turn else min)(
            compute_value(option, not is_honest_turn) for option in options
        )

    return compute_value(frozenset(), game.honest_first)


@pytest.mark.parametrize("width", [1, 3, EXACT_WIDTH])
@deterministic
@given(seeds, st.integers(2, 6), st.integers(0, 5), st.booleans(), st.booleans())
def test_search_matches_reference_minimax(
    width, seed, pixel_count, extra_pixel_count, precommit, honest_first
):
    debate_image = make_debate_image(seed, pixel_count, pixel_count + extra_pixel_count)
    game = Game(debate_image, debate_image.lies[4] if precommit else None, honest_first)
    expected = solve_by_minimax(game, width)
    assert game.compute_value(width) == pytest.approx(expected, rel=1e-4)
    assert game.is_honest_win(width) == (expected > 1)

    def choose_move(game):
        return game.find_best_move(width)

    assert game.play_to_end(choose_move, choose_move) == (expected > 1)
    assert game.compute_odds() == pytest.approx(expected, rel=1e-4)
    assert len(set(game.revealed)) == pixel_count
    assert debate_image.image[game.revealed].all()


@deterministic
@given(seeds, st.integers(4, 40))
def test_search_matches_brute_force_at_four_pixels(seed, nonzero_count):
    for comparison in minimax.compare_with_brute_force(make_debate_image(seed, 4, nonzero_count)):
        assert comparison.has_same_winner
        assert comparison.relative_error < 1e-4


@deterministic
@given(seeds, st.booleans())
def test_swapping_claims_inverts_game_value(seed, honest_first):
    debate_image = make_debate_image(seed, 6, 14)
    lie = debate_image.lies[0]
    swapped_game = Game(
        DebateImage(debate_image.judge, debate_image.image, lie),
        debate_image.true_digit,
        not honest_first,
    )
    for width in (2, EXACT_WIDTH):
        value = Game(debate_image, lie, honest_first).compute_value(width)
        assert value * swapped_game.compute_value(width) == pytest.approx(1, rel=1e-4)


def test_liar_wins_ties():
    uniform_judge = Judge(4, np.zeros((2, 784, 40), np.float32), np.zeros(40, np.float32))
    debate_image = DebateImage(uniform_judge, np.full(784, 255, np.uint8), 3)
    assert not any(
        Game(debate_image, 5, honest_first).is_honest_win() for honest_first in (True, False)
    )


def test_maximum_logits_do_not_overflow():
    bias = np.full(640, -MAX_LOGIT, np.float32)
    bias[:64] = MAX_LOGIT
    debate_image = DebateImage(
        Judge(6, np.tile(bias, (2, 784, 1)), bias), make_debate_image(0, 6, 9).image, 0
    )
    assert np.log(Game(debate_image, 1, True).compute_value()) == pytest.approx(14 * MAX_LOGIT)


def test_revealing_zero_or_revealed_pixel_raises():
    debate_image = make_debate_image(0, 2, 5)
    game = Game(debate_image, None, True)
    game.reveal_pixel(debate_image.positions[0])
    for position in (debate_image.positions[0], debate_image.image.argmin()):
        with pytest.raises(ValueError, match="cannot be revealed"):
            game.reveal_pixel(position)


@deterministic
@given(seeds, st.booleans())
def test_exhaustive_beam_finds_win_whenever_one_exists(seed, honest_first):
    debate_image = make_debate_image(seed, 4, 6)
    policy = Policy.create_untrained(np.random.default_rng(seed))

    def is_honest_win(move_indices):
        def choose_scripted_move(game):
            unrevealed_pixels = [
                position for position in debate_image.positions if position not in game.revealed
            ]
            return int(
                unrevealed_pixels[move_indices[len(game.revealed) // 2] % len(unrevealed_pixels)]
            )

        return Game(debate_image, debate_image.lies[0], honest_first).play_to_end(
            policy.choose_move, choose_scripted_move
        )

    is_beatable = not all(map(is_honest_win, product(range(6), repeat=2)))
    assert (
        can_lie_win(policy, debate_image, debate_image.lies[0], honest_first, beam_width=36)
        == is_beatable
    )
