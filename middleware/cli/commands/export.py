"""`debate-proxy export`."""

import argparse
import asyncio
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from middleware.errors import ProxyError

if TYPE_CHECKING:
    from middleware.export.exporter import ExportSummary
    from middleware.export.transcripts import ParsedTranscript

_CALLER_KEY_VARIABLE = "DEBATE_PROXY_CALLER_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument(
        "transcripts",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="transcripts, or directories of them (default: the debates that the proxy has stored)",
    )
    add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")
    config_path = os.environ.get("DEBATE_PROXY_CONFIG") or None
    add_argument(
        "--config",
        type=Path,
        default=config_path,
        metavar="FILE",
        help="the server's settings file",
    )
    add_argument("--tenant", metavar="NAME", help="the tenant to export, if there are several")
    add_argument(
        "--endpoint", action="append", metavar="NAME", help="only this endpoint; may be repeated"
    )
    add_argument(
        "--judged-by",
        action="append",
        choices=("human", "model", "vote"),
        help="only this kind of judge; may be repeated",
    )
    add_argument("--json", action="store_true", help="print the counts as one JSON object")


def run(args: argparse.Namespace) -> int:
    from middleware.cli.output.export import print_export_summary
    from middleware.cli.output.tables import print_json

    if args.transcripts and args.tenant:
        raise ProxyError("--tenant is for stored debates, and cannot be used with files.")
    if args.out.exists() and (not args.out.is_dir() or any(args.out.iterdir())):
        raise ProxyError(f"--out {args.out} must be a new or empty directory.")
    summary = asyncio.run(_export_transcripts(args))
    if args.json:
        print_json(summary)
    else:
        print_export_summary(summary)
    return 0


async def _export_transcripts(args: argparse.Namespace) -> "ExportSummary":
    from middleware.cli.output.export import format_skip_counts
    from middleware.export.exporter import TrainingDataExporter
    from middleware.export.writers import atomic_output_directory

    transcripts = await _load_transcripts(args)
    with atomic_output_directory(args.out.resolve()) as directory:
        exporter = TrainingDataExporter(directory, args.endpoint or (), args.judged_by or ())
        for transcript in transcripts:
            await exporter.add_transcript(transcript)
        summary = exporter.finish_export(args.out)
        if not summary["exported"]:
            skip_counts = summary["left_out"]
            cause = format_skip_counts(skip_counts) if skip_counts else "No transcript was found."
            raise ProxyError(f"There is nothing to export. {cause}")
    return summary


async def _load_transcripts(args: argparse.Namespace) -> "Iterable[ParsedTranscript]":
    from middleware.cli.output.progress import print_status
    from middleware.export import sources
    from middleware.settings.loader import load_settings

    if args.transcripts:
        return sources.read_transcript_files(args.transcripts, print_status)
    settings = load_settings(args.config)
    if not settings.redis_url:
        print_status(
            f"Without Redis, only human-judged debates are stored, in {settings.state_dir}."
        )
    tenant = sources.select_tenant(settings, args.tenant, os.environ.get(_CALLER_KEY_VARIABLE))
    transcripts = await sources.read_stored_transcripts(settings, tenant)
    if not (transcripts or settings.keys):
        print_status(
            f"If apps send their own upstream key, set {_CALLER_KEY_VARIABLE} to that key."
        )
    return transcripts
