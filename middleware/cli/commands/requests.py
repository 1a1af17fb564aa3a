"""`debate-proxy requests`."""

import argparse
import os
from typing import TYPE_CHECKING

from middleware.cli.options import parse_positive_int
from middleware.errors import ProxyError

if TYPE_CHECKING:
    from middleware.export.traffic import Traffic

_SKIP_DESCRIPTIONS = {
    "duplicate": "duplicate",
    "expired": "expired or deleted",
    "too_large": "larger than limits.stored_request_bytes",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "--url", default="http://127.0.0.1:8000", help="the running proxy (default: %(default)s)"
    )
    add_argument("--endpoint", metavar="NAME", help="only this endpoint (default: all)")
    add_argument(
        "--key",
        default=os.environ.get("DEBATE_PROXY_CALLER_KEY") or os.environ.get("DEBATE_PROXY_KEY"),
        help="the API key that the app sends "
        "(default: $DEBATE_PROXY_CALLER_KEY, or else $DEBATE_PROXY_KEY)",
    )
    add_argument("--limit", type=parse_positive_int, metavar="N", help="only the newest N rows")


def run(args: argparse.Namespace) -> int:
    from middleware.cli.output.progress import print_status
    from middleware.export.traffic import fetch_traffic

    traffic = fetch_traffic(args.url, args.endpoint, args.key, args.limit)
    if not traffic.rows:
        raise ProxyError(_describe_empty_result(traffic, args.endpoint))
    for row in reversed(traffic.rows):
        print(row)
    row_count = len(traffic.rows)
    print_status(f"Exported {row_count} request{'s' * (row_count > 1)}.{_format_skips(traffic)}")
    if model_counts := traffic.model_counts.most_common(5):
        print_status(f"Models: {', '.join(f'{name} ({count})' for name, count in model_counts)}.")
    return 0


def _format_skips(traffic: "Traffic") -> str:
    counts = [
        f"{count} {_SKIP_DESCRIPTIONS.get(reason, reason)}"
        for reason, count in traffic.skip_counts.items()
    ]
    return f" Skipped: {', '.join(counts)}." if counts else ""


def _describe_empty_result(traffic: "Traffic", endpoint_name: str | None) -> str:
    scope = f" for the endpoint {endpoint_name!r}" if endpoint_name else ""
    hint = (
        " Requests are stored per API key: pass the key that the app sends as --key. "
        "Nothing is stored with `store: false` or `transcripts: false`, "
        "and without Redis a restart deletes everything."
    )
    return f"The proxy has no stored requests{scope}.{_format_skips(traffic) or hint}"
