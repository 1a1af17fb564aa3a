"""Run the server in one or several processes, with settings reloads and graceful shutdown."""

import asyncio
import gc
import logging
import math
import socket
from contextlib import suppress
from functools import partial

import uvicorn

from middleware.api.origin_check import is_loopback
from middleware.errors import SettingsError
from middleware.server.app import create_app
from middleware.server.draining import LAME_DUCK_SECONDS, DrainingServer
from middleware.server.listener import BACKLOG
from middleware.server.options import ServerOptions
from middleware.server.workers import supervise_workers
from middleware.service.service import Service
from middleware.settings.reloader import LiveSettings
from middleware.settings.schema import Settings
from middleware.stores.factory import open_store
from middleware.telemetry.logs import configure_logging
from middleware.telemetry.telemetry import Telemetry
from middleware.upstream.pricing import find_unpriced_models

log = logging.getLogger("debate.server")

# Longer than a load balancer's idle timeout, so that the load balancer closes first.
_IDLE_TIMEOUT_SECONDS = 75


def _run_worker(
    options: ServerOptions, live_settings: LiveSettings, listener: socket.socket
) -> None:
    """Serve in this process until SIGINT or SIGTERM, and then drain."""
    configure_logging(options.log_level)

    async def run_background_tasks(service: Service) -> None:
        server.on_drain = service.begin_drain
        _configure_gc()
        await asyncio.gather(
            live_settings.watch_file(partial(_apply_settings_change, service, config)),
            service.telemetry.metrics.monitor_process(),
        )

    on_loopback = is_loopback(options.host)
    config: uvicorn.Config = uvicorn.Config(
        create_app(
            live_settings.current,
            on_loopback=on_loopback,
            instance=options.instance,
            background_task=run_background_tasks,
        ),
        workers=options.workers,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=_IDLE_TIMEOUT_SECONDS,
        timeout_lame_duck=LAME_DUCK_SECONDS,
        timeout_graceful_shutdown=math.ceil(live_settings.current.drain_seconds),
    )
    server: DrainingServer = DrainingServer(config)
    server.run([listener])


def _apply_settings_change(
    service: Service, config: uvicorn.Config, change: Settings | SettingsError
) -> None:
    if isinstance(change, SettingsError):
        service.telemetry.metrics.settings_valid.set(0)
        log.error("settings rejected; keeping the old", extra={"fields": {"reason": str(change)}})
    else:
        service.apply_settings(change)
        config.timeout_graceful_shutdown = math.ceil(change.drain_seconds)
        log.info("settings reloaded", extra={"fields": {"hash": change.digest}})
        _log_unpriced_models(change)


def _log_unpriced_models(settings: Settings) -> None:
    if models := find_unpriced_models(settings):
        log.warning("no known price; add to `prices`", extra={"fields": {"models": models}})


def _configure_gc() -> None:
    """Freeze import-time objects and raise the GC thresholds, so that collections skip them."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


def _raise_open_file_limit() -> None:
    with suppress(ImportError, ValueError):
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (hard_limit if hard_limit > 0 else 65536, hard_limit)
        )


def run_server(options: ServerOptions, listener: socket.socket) -> None:
    live_settings = LiveSettings(options.config_path, options.load_validated_settings)
    # Validate the Redis and tracing options here: uvicorn would hide an error during start-up.
    open_store(live_settings.current, lambda _: None)
    Telemetry.check_dependencies(live_settings.current)
    _raise_open_file_limit()
    configure_logging(options.log_level)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    fields = {
        "base_url": f"{url}/v1",
        "console": f"{url}/console",
        "settings": live_settings.current.digest,
    }
    log.info("listening", extra={"fields": fields})
    _log_unpriced_models(live_settings.current)
    if options.workers > 1:
        worker_main = partial(_run_worker, options)
        asyncio.run(supervise_workers(options.workers, worker_main, live_settings, listener))
    else:
        _run_worker(options, live_settings, listener)
