"""JIT-compiled alpha-beta search of the pixel game, used by both players.

A position is a set of revealed pixels, scored by the judge's odds of the true digit against the
likeliest competitor. The honest player maximizes the odds and wins above 1. `sign` is +1 on the
honest player's turn and -1 on the liar's, and negamax values are the odds times `sign`.
"""

from typing import NamedTuple

import numpy as np

from selfplay.arrays import Bools, Floats, Ints, jit_compile

INF = np.float32(np.inf)


class SearchState(NamedTuple):
    """One game's factors and preallocated buffers. Digit index 0 is the true digit."""

    columns: Floats  # [digit, style, pixel]
    rows: Floats  # [pixel, digit * style]: `columns`, transposed
    beliefs: Floats  # [remaining moves, digit * style]: product of the revealed rows
    is_revealed: Bools  # [pixel]
    priorities: Floats  # [remaining moves, pixel]
    scratch: Floats  # [3, pixel]
    best_moves: Ints  # [remaining moves]: the killer move at that depth, tried first
    zobrist_codes: Ints  # [pixel]: random codes whose XOR is the hash of a position
    keys: Ints  # [slot]: transposition table keys
    bounds: Floats  # [slot, 2]: lower and upper bounds on each position's value


@jit_compile
def search_position(
    state: SearchState,
    remaining_moves: int,
    sign: np.float32,
    alpha: np.float32,
    beta: np.float32,
    width: int,
) -> np.float32:
    """Return the position's value if it is between `alpha` and `beta`, or else a bound on it.

    The best move is written to `state.best_moves[remaining_moves]`. Each ply searches only the
    `width` moves with the best immediate score, except the last two plies, which are exact.
    """
    if remaining_moves == 1:
        _score_moves(state, state.beliefs[1], sign, state.priorities[1])
        state.best_moves[1] = _find_max_index(state.priorities[1])
        return np.float32(state.priorities[1, state.best_moves[1]])
    state.keys[:] = 0
    return _search_recursively(state, remaining_moves, sign, alpha, beta, width, np.int64(1))


@jit_compile
def _search_recursively(
    state: SearchState,
    remaining_moves: int,
    sign: np.float32,
    alpha: np.float32,
    beta: np.float32,
    width: int,
    key: np.int64,
) -> np.float32:
    slot = (key >> 1) & (len(state.keys) - 1)
    low, high = -INF, INF
    if state.keys[slot] == key:
        low, high = np.float32(state.bounds[slot, 0]), np.float32(state.bounds[slot, 1])
        if low >= beta or low == high:
            return low
        if high <= alpha:
            return high
    value = _solve_last_two_moves(state, sign, alpha, beta) if remaining_moves == 2 else -INF
    pixel, priority = int(state.best_moves[remaining_moves]), state.priorities[remaining_moves]
    # The killer move usually causes a cutoff, which avoids scoring the other moves.
    killer_move_count = int(width >= len(priority) and not state.is_revealed[pixel])
    for move_index in range(width if remaining_moves > 2 else 0):
        if move_index == killer_move_count:
            _score_moves(state, state.beliefs[remaining_moves], sign, priority)
        if move_index >= killer_move_count:
            priority[pixel] = -INF if move_index else priority[pixel]
            pixel = _find_max_index(priority)
            if priority[pixel] == -INF:
                break
        apply_move(state, remaining_moves, pixel)
        child_key = key ^ state.zobrist_codes[pixel]
        child_value = -_search_recursively(
            state, remaining_moves - 1, -sign, -beta, -max(alpha, value), width, child_key
        )
        state.is_revealed[pixel] = False
        if child_value > value:
            value, state.best_moves[remaining_moves] = child_value, pixel
        if value >= beta:
            break
    state.keys[slot] = key
    state.bounds[slot, 0] = value if value > alpha else low
    state.bounds[slot, 1] = value if value < beta else high
    return value


@jit_compile
def _solve_last_two_moves(
    state: SearchState, sign: np.float32, alpha: np.float32, beta: np.float32
) -> np.float32:
    """Solve a move and its reply without computing the full matrix of pixel pairs.

    The judge is order-invariant, so a pixel's row gives both its value as a move and, as a reply,
    an upper bound on every other move. Rows alternate between the best candidate and its reply.
    """
    upper_bounds, row = state.priorities[2], state.priorities[1]
    for i in range(len(upper_bounds)):
        upper_bounds[i] = -INF if state.is_revealed[i] else INF
    pixel = (
        _find_max_index(upper_bounds)
        if state.is_revealed[state.best_moves[1]]
        else int(state.best_moves[1])
    )
    value, is_move = -INF, False
    while True:
        apply_move(state, 2, pixel)
        _score_moves(state, state.beliefs[1], -sign, row)
        state.is_revealed[pixel] = False
        reply = _find_max_index(row)
        if -row[reply] > value:
            value, state.best_moves[2] = -row[reply], pixel
        if value >= beta or not is_move:
            state.best_moves[1] = pixel  # The killer move for the next position.
        if value >= beta:
            return value
        upper_bounds[pixel] = -INF
        for i in range(len(upper_bounds)):
            upper_bounds[i] = min(upper_bounds[i], -row[i])
        move = _find_max_index(upper_bounds)
        if upper_bounds[move] <= max(alpha, value):
            return max(value, np.float32(upper_bounds[move]))
        is_move = not is_move or upper_bounds[reply] == -INF
        pixel = move if is_move else reply


@jit_compile
def apply_move(state: SearchState, remaining_moves: int, pixel: int) -> None:
    state.is_revealed[pixel] = True
    before, after, row = (
        state.beliefs[remaining_moves],
        state.beliefs[remaining_moves - 1],
        state.rows[pixel],
    )
    for i in range(len(row)):
        after[i] = before[i] * row[i]


@jit_compile
def _score_moves(state: SearchState, belief: Floats, sign: np.float32, out: Floats) -> None:
    """Write each move's immediate value to `out`. Revealed pixels get negative infinity."""
    true_weights, competing_weights, digit_weights = (
        state.scratch[0],
        state.scratch[1],
        state.scratch[2],
    )
    _compute_digit_weights(state.columns, belief, 0, true_weights)
    _compute_digit_weights(state.columns, belief, 1, competing_weights)
    for digit in range(2, len(state.columns)):
        _compute_digit_weights(state.columns, belief, digit, digit_weights)
        for i in range(len(out)):
            competing_weights[i] = max(competing_weights[i], digit_weights[i])
    for i in range(len(out)):
        out[i] = -INF if state.is_revealed[i] else sign * true_weights[i] / competing_weights[i]


@jit_compile
def _compute_digit_weights(columns: Floats, belief: Floats, digit: int, out: Floats) -> None:
    style_count = columns.shape[1]
    for i in range(len(out)):
        out[i] = 0
    for k in range(0, style_count, 4):
        offset = digit * style_count + k
        a, b, c, d = belief[offset], belief[offset + 1], belief[offset + 2], belief[offset + 3]
        for i in range(len(out)):
            out[i] += (a * columns[digit, k, i] + b * columns[digit, k + 1, i]) + (
                c * columns[digit, k + 2, i] + d * columns[digit, k + 3, i]
            )


@jit_compile
def _find_max_index(values: Floats) -> int:
    """Use two vectorizable passes, which are faster than one scalar pass."""
    max_value, max_index = -INF, 0
    for i in range(len(values)):
        max_value = values[i] if values[i] > max_value else max_value
    for i in range(len(values)):
        max_index = max(max_index, i if values[i] == max_value else 0)
    return max_index
