"""`debate-proxy ask`."""

import argparse
import asyncio
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from middleware.cli.options import add_settings_options, open_settings, parse_positive_int
from middleware.errors import ApiError, ProxyError
from middleware.stores.errors import StoreError

if TYPE_CHECKING:
    from middleware.settings.schema import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("question", help="the question, or - to read it from standard input")
    add_settings_options(parser)
    parser.add_argument("--endpoint", metavar="NAME", default="default")
    parser.add_argument(
        "--agents", type=parse_positive_int, metavar="N", help="instead of the endpoint's"
    )
    parser.add_argument(
        "--rounds", type=parse_positive_int, metavar="N", help="instead of the endpoint's"
    )
    parser.add_argument("--judge", action="store_true", default=None, help="end with a judge")
    parser.add_argument(
        "--json", action="store_true", help="print the answer, completion and transcript"
    )


def run(args: argparse.Namespace) -> int:
    question = _read_question(args.question)
    with open_settings(args) as settings:
        asyncio.run(_ask_question(settings, question, args))
    return 0


def _read_question(argument: str) -> str:
    try:
        content = sys.stdin.buffer.read() if argument == "-" else argument.encode()
        question = content.decode("utf-8-sig")
    except UnicodeError:
        raise ProxyError("The question is not UTF-8 text.") from None
    if not question.strip():
        raise ProxyError("The question is empty.")
    return question


async def _ask_question(settings: "Settings", question: str, args: argparse.Namespace) -> None:
    import orjson

    from middleware.cli.output.events import EventPrinter, strip_control_characters
    from middleware.service.result import get_readable_text
    from middleware.service.service import Service

    options = {"agents": args.agents, "rounds": args.rounds, "judge": args.judge}
    overrides = {key: value for key, value in options.items() if value is not None}
    body = {"messages": [{"role": "user", "content": question}], "debate": overrides}
    async with Service(settings) as service:
        debate_request = service.resolve_request(body, args.endpoint)
        with (
            EventPrinter(debate_request) as printer,
            await service.subscribe(debate_request) as subscription,
        ):
            async for _, event in subscription.events():
                printer.handle_event(event)
            result = await subscription.get_result()
        printer.print_summary(result)
        message = result.choices[0]["message"]
        answer = get_readable_text(message)
        if args.json:
            from middleware.api.chat import build_completion

            transcript = None
            with suppress(ApiError, StoreError):
                transcript = await service.transcripts.get_transcript(
                    debate_request.caller, subscription.id
                )
            report = {
                "answer": answer,
                **build_completion(debate_request, result),
                "transcript": transcript,
            }
            print(orjson.dumps(report).decode())
        else:
            print(strip_control_characters(answer))
