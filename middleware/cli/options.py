"""Options shared by commands: settings, the local model and numeric argument types."""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from middleware.settings.schema import Settings

N = TypeVar("N", int, float)


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        default=os.environ.get("DEBATE_PROXY_CONFIG") or None,
        help="the settings file (default: $DEBATE_PROXY_CONFIG, or else the environment alone)",
    )
    parser.add_argument(
        "--model",
        help="the model for endpoints that name none; with no upstream, "
        "a GGUF file or a Hugging Face repository to run locally",
    )


def make_range_parser(minimum: N, maximum: float = inf) -> Callable[[str], N]:
    """Return an argparse type for an inclusive range. Values have the type of `minimum`."""
    number_type = type(minimum)
    type_description = "an integer" if number_type is int else "a number"
    range_description = (
        f"{type_description}, {minimum:g} or more"
        if maximum == inf
        else f"{type_description} from {minimum:g} to {maximum:g}"
    )

    def parse_number(text: str) -> N:
        with suppress(ValueError):
            if minimum <= (value := number_type(text)) <= maximum:
                return value
        raise argparse.ArgumentTypeError(f"must be {range_description}, not {text!r}")

    return parse_number


parse_positive_int = make_range_parser(1)


def make_count_list_parser(maximum: int) -> Callable[[str], list[int]]:
    """Return an argparse type for comma-separated integers from 1 to `maximum`."""
    return lambda text: sorted(set(map(make_range_parser(1, maximum), text.split(","))))


@contextmanager
def run_local_upstream(model: str | None) -> Iterator[dict[str, Any]]:
    """Run the local model, and yield its upstream settings."""
    from middleware.local_model.engine import DEFAULT_MODEL, serve_local_model

    with serve_local_model(model or DEFAULT_MODEL) as engine:
        yield {
            "base_url": engine.base_url,
            "api_key": engine.api_key,
            "model": engine.model,
            "profile": "llama.cpp",
        }


@contextmanager
def open_settings(args: argparse.Namespace) -> "Iterator[Settings]":
    """Yield the settings for `args`. With no upstream, run the local model until exit."""
    from middleware.settings.loader import load_settings

    settings = load_settings(args.config, model=args.model)
    if settings.upstreams:
        yield settings
    else:
        with run_local_upstream(args.model) as local_settings:
            yield load_settings(args.config, model=args.model, local=local_settings)
