"""`debate-proxy serve`."""

import argparse
import os
import secrets
import signal
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace

from middleware.cli.options import add_settings_options, parse_positive_int, run_local_upstream


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings_options(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="the port (default: %(default)s)")
    parser.add_argument(
        "--workers",
        type=parse_positive_int,
        default=1,
        metavar="N",
        help="processes; above 1 needs Redis",
    )
    parser.add_argument("--log-level", choices=["info", "warning", "error"], default="info")


def run(args: argparse.Namespace) -> int:
    # uvicorn re-raises the signal after draining. `sys.exit` lets the `ExitStack` unwind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        # prometheus-client reads this at import time, and needs an empty directory.
        os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
        if args.workers > 1:
            metrics_directory = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="debate-metrics-")
            )
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
        from middleware.server.listener import open_listener
        from middleware.server.options import ServerOptions
        from middleware.server.runner import run_server

        options = ServerOptions(
            config_path=args.config,
            model=args.model,
            host=args.host,
            port=args.port,
            workers=args.workers,
            log_level=args.log_level,
            instance=secrets.token_hex(8),
        )
        has_upstream = bool(options.load_validated_settings().upstreams)
        listener = stack.enter_context(open_listener(args.host, args.port))
        if not has_upstream:
            local_upstream = stack.enter_context(run_local_upstream(args.model))
            options = replace(options, local_upstream=local_upstream)
        run_server(options, listener)
    return 0
