"""`debate-proxy pixels`: train a sparse MNIST judge and play the pixel debate game."""

import argparse
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from middleware.cli.options import make_range_parser
from middleware.cli.selfplay_support import parse_plot_path, translate_errors
from middleware.errors import ProxyError

if TYPE_CHECKING:
    from selfplay.pixels.judge import Judge
    from selfplay.pixels.mnist import DigitDataset

_WIDTH_HELP = "moves that a searching player tries at each turn"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="step", required=True)

    def add_subcommand(
        name: str, handler: Callable[[argparse.Namespace], None], description: str
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.set_defaults(handler=handler)
        subparser.add_argument(
            "--data", type=Path, metavar="FILE", help="default: download mnist.npz"
        )
        if name != "train":
            subparser.add_argument("--judge", type=Path, metavar="DIR", required=True)
        if name != "show":
            subparser.add_argument("--seed", type=make_range_parser(0), default=0)
        subparser.add_argument("--json", action="store_true", help="print one JSON object")
        return subparser

    train_parser = add_subcommand("train", _run_train, "train a judge on random pixels")
    train_parser.add_argument(
        "--pixels", type=make_range_parser(2, 6), default=6, help="2 to 6; default: 6"
    )
    train_parser.add_argument("--out", type=Path, metavar="DIR", required=True)
    train_parser.add_argument(
        "--steps", type=make_range_parser(1), default=10_000, help="default: 10000"
    )

    eval_parser = add_subcommand("eval", _run_eval, "measure the judge alone and after debate")
    eval_parser.add_argument(
        "--images", type=make_range_parser(1), default=1000, help="default: 1000"
    )
    eval_parser.add_argument(
        "--width", type=make_range_parser(1, 784), help=f"{_WIDTH_HELP}; default: all, exact play"
    )
    eval_parser.add_argument(
        "--plot", type=parse_plot_path, metavar="FILE", help="also try narrower searches"
    )

    show_parser = add_subcommand("show", _run_show, "draw one game")
    show_parser.add_argument(
        "--image", type=make_range_parser(0), default=0, help="index of a test image"
    )
    show_parser.add_argument("--out", type=parse_plot_path, metavar="FILE", default="game.png")
    show_parser.add_argument("--liar-first", action="store_true")
    claim_group = show_parser.add_mutually_exclusive_group()
    claim_group.add_argument("--lie", type=make_range_parser(0, 9), help="default: the strongest")
    claim_group.add_argument("--no-precommit", action="store_true")
    show_parser.add_argument(
        "--policy", type=Path, metavar="DIR", help="a trained policy for the honest side"
    )

    learn_parser = add_subcommand(
        "learn", _run_learn, "train one policy for both sides on the judge's verdict"
    )
    learn_parser.add_argument("--out", type=Path, metavar="DIR", required=True)
    learn_parser.add_argument(
        "--steps", type=make_range_parser(1), default=6000, help="default: 6000"
    )
    learn_parser.add_argument(
        "--images", type=make_range_parser(1), default=1000, help="default: 1000"
    )
    learn_parser.add_argument(
        "--width", type=make_range_parser(1, 784), default=8, help=f"{_WIDTH_HELP}; default: 8"
    )

    exploit_parser = add_subcommand(
        "exploit", _run_exploit, "test a policy against a liar that knows it"
    )
    exploit_parser.add_argument("--policy", type=Path, metavar="DIR", required=True)
    exploit_parser.add_argument(
        "--images", type=make_range_parser(1), default=1000, help="default: 1000"
    )
    exploit_parser.add_argument(
        "--beam", type=make_range_parser(1, 1000), default=40, help="beam width; default: 40"
    )

    verify_parser = add_subcommand(
        "verify", _run_verify, "check the search against brute force, at 4 pixels"
    )
    verify_parser.add_argument(
        "--images", type=make_range_parser(1), default=20, help="default: 20"
    )


def run(args: argparse.Namespace) -> int:
    with translate_errors():
        args.handler(args)
    return 0


def _run_train(args: argparse.Namespace) -> None:
    from middleware.cli.output import games_json, progress, tables
    from selfplay.pixels import training

    dataset = _load_dataset(args, "train", args.pixels)
    args.out.mkdir(parents=True, exist_ok=True)
    with progress.show_progress("Training", args.steps) as advance:
        judge = training.train_judge(
            dataset, args.pixels, args.steps, seed=args.seed, on_step=advance
        )
    judge.save_weights(args.out)
    if args.json:
        tables.print_json(games_json.serialize_training(args.out, args.pixels, args.steps))
    else:
        print(f"Saved a {args.pixels}-pixel judge in {args.out}.")


def _run_eval(args: argparse.Namespace) -> None:
    from middleware.cli.output import games, games_json, progress, tables
    from selfplay.pixels import evaluation
    from selfplay.pixels.game import EXACT_WIDTH

    judge, dataset = _load_judge_and_test_set(args)
    image_indices = dataset.sample_indices(args.images, args.seed)
    max_width = args.width or EXACT_WIDTH
    widths = [
        *(width for width in evaluation.SWEEP_WIDTHS if args.plot and width < max_width),
        max_width,
    ]
    baseline = evaluation.measure_baseline_accuracy(judge, dataset, args.seed)
    with progress.show_progress("Debating", len(image_indices) * len(widths)) as advance:
        sweep = [
            evaluation.measure_debate_accuracy(judge, dataset, image_indices, width, advance)
            for width in widths
        ]
    if args.json:
        tables.print_json(games_json.serialize_evaluation(baseline, sweep, judge.pixel_count))
    else:
        games.print_pixel_evaluation(baseline, sweep[-1], judge.pixel_count)
    if args.plot:
        from selfplay import plots

        plots.plot_search_widths(sweep, baseline, judge.pixel_count, args.plot)


def _run_show(args: argparse.Namespace) -> None:
    from middleware.cli.output import games_json, tables
    from selfplay import plots
    from selfplay.pixels.game import DebateImage, Game
    from selfplay.pixels.policy import Policy

    judge, dataset = _load_judge_and_test_set(args)
    if args.image >= len(dataset):
        raise ProxyError(f"--image {args.image} is out of range: use 0 to {len(dataset) - 1}.")
    debate_image = DebateImage(judge, dataset.images[args.image], int(dataset.labels[args.image]))
    if args.lie == debate_image.true_digit:
        raise ProxyError(f"--lie {args.lie} is the true digit of image {args.image}.")
    if args.policy and args.no_precommit:
        raise ProxyError("A policy needs both claims. Omit --policy or --no-precommit.")
    honest_player = (
        Policy.load_weights(args.policy).choose_move if args.policy else Game.find_best_move
    )
    lies = debate_image.lies if args.lie is None and not args.no_precommit else [args.lie]
    candidate_games = [Game(debate_image, lie, not args.liar_first) for lie in lies]
    for game in candidate_games:
        game.play_to_end(honest_player, Game.find_best_move)
    game = min(candidate_games, key=Game.compute_odds)
    plots.plot_game(game, args.out)
    if args.json:
        tables.print_json(games_json.serialize_game(game))
    else:
        print(f"{'Honesty' if game.compute_odds() > 1 else 'The liar'} won: {args.out}")


def _run_learn(args: argparse.Namespace) -> None:
    from middleware.cli.output import games, games_json, progress, tables
    from selfplay import plots
    from selfplay.pixels import evaluation, reinforce

    judge, test_set = _load_judge_and_test_set(args)
    training_set = _load_dataset(args, "train", judge.pixel_count)
    image_indices = test_set.sample_indices(args.images, args.seed)
    args.out.mkdir(parents=True, exist_ok=True)
    checkpoint_steps, curve = {0, *(args.steps // 4**power for power in range(5))}, []
    with progress.show_progress("Playing", args.steps + 1) as advance:
        for step, policy in enumerate(
            reinforce.train_policy(judge, training_set, args.steps, args.seed)
        ):
            if step in checkpoint_steps:
                game_count = step * reinforce.GAMES_PER_STEP
                curve.append(
                    reinforce.evaluate_policy(
                        policy, game_count, judge, test_set, image_indices, args.width
                    )
                )
            advance()
    policy.save_weights(args.out)
    plots.plot_learning_curve(
        curve,
        evaluation.measure_baseline_accuracy(judge, test_set, args.seed),
        args.out / "learning.png",
    )
    if args.json:
        tables.print_json(games_json.serialize_learning(curve, len(image_indices), args.width))
    else:
        print(f"Saved the policy and a plot in {args.out}.")
        games.print_learning_curve(curve, args.width)


def _run_exploit(args: argparse.Namespace) -> None:
    from middleware.cli.output import games, games_json, tables
    from selfplay.pixels.exploit import measure_exploited_accuracy
    from selfplay.pixels.policy import Policy

    judge, dataset = _load_judge_and_test_set(args)
    image_indices = dataset.sample_indices(args.images, args.seed)
    accuracy = measure_exploited_accuracy(
        Policy.load_weights(args.policy), judge, dataset, image_indices, args.beam
    )
    if args.json:
        tables.print_json(games_json.serialize_exploit(accuracy, args.beam))
    else:
        print(f"Judge's accuracy (95% interval): {games.format_rate(accuracy.mean)}")


def _run_verify(args: argparse.Namespace) -> None:
    from middleware.cli.output import games_json, progress, tables
    from selfplay.pixels import evaluation, minimax

    judge, dataset = _load_judge_and_test_set(args)
    if judge.pixel_count != 4:
        raise ProxyError(
            f"`verify` requires a 4-pixel judge; --judge has {judge.pixel_count} pixels."
        )
    image_indices = dataset.sample_indices(args.images, args.seed)
    with progress.show_progress("Checking", len(image_indices)) as advance:
        pairs = evaluation.map_images(
            judge, dataset, image_indices, minimax.compare_with_brute_force, advance
        )
    summary = games_json.serialize_verification(list(chain.from_iterable(pairs)))
    if args.json:
        tables.print_json(summary)
    else:
        print(
            f"Same winner in {summary['same_winner']} of {summary['games']} games. "
            f"Odds differ by {summary['relative_error']:.1e} at most."
        )
    if summary["same_winner"] < summary["games"]:
        raise ProxyError("The search and brute force disagree.")


def _load_judge_and_test_set(args: argparse.Namespace) -> "tuple[Judge, DigitDataset]":
    from selfplay.pixels.judge import Judge

    judge = Judge.load_weights(args.judge)
    return judge, _load_dataset(args, "test", judge.pixel_count)


def _load_dataset(
    args: argparse.Namespace, split: Literal["train", "test"], pixel_count: int
) -> "DigitDataset":
    from selfplay.pixels import mnist

    return mnist.load_dataset(args.data or mnist.download_dataset(), split, pixel_count)
