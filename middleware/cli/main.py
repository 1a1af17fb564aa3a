"""The `debate-proxy` command."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from graphs.core.errors import DebateProxyError
from middleware.errors import ApiError

# Each is a module of `middleware.cli.commands`, imported only when it is invoked.
_COMMAND_SUMMARIES = {
    "serve": "run the proxy",
    "ask": "debate one question and show the rounds",
    "check": "check a settings file",
    "requests": "export a running proxy's recent requests, as data for tune",
    "eval": "score endpoints on labelled questions, beside one sample and a vote",
    "tune": "find the cheapest agents, rounds and judge that your data supports",
    "calibrate": "fit the probability that an endpoint's answer is correct",
    "audit": "test how easily a judge is biased",
    "export": "turn judged debates into training data",
    "pixels": "the MNIST pixel game: train a judge, play, and draw a game",
    "games": "small exact debate games",
}


def main(argv: Sequence[str] | None = None) -> int:
    # Raise the GC threshold: imports create many long-lived objects and little garbage.
    gc.set_threshold(100_000)
    # Skip the collection at exit, which takes a quarter of a short command's run time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows encodes redirected output in a code page that lacks many characters.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    # If one of these obsolete variables is inherited, LangChain fails every graph.
    for variable in ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER"):
        os.environ.pop(variable, None)
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="debate-proxy",
        description="An OpenAI-compatible proxy that has models debate before they answer.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in _COMMAND_SUMMARIES.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            import_module(f"middleware.cli.commands.{name}").add_arguments(subparser)
    args = parser.parse_args(arguments)
    if args.version:
        print(import_module("importlib.metadata").version("debate-proxy"))
        return 0
    if args.command is None:
        parser.error("name a command")
    try:
        exit_status = int(import_module(f"middleware.cli.commands.{args.command}").run(args))
        print(end="", flush=True)
        return exit_status
    except BrokenPipeError:
        # The reader (such as `head`) closed the pipe. Avoid a second error at the final flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except DebateProxyError as error:
        print(f"debate-proxy: {_format_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _format_error(error: DebateProxyError) -> str:
    if isinstance(error, ApiError) and error.code == "model_required":
        return "Name a model with --model, or in the endpoint."
    return str(error)
