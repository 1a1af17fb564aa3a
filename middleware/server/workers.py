"""Supervise several worker processes that share one listening socket."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess

from prometheus_client.multiprocess import mark_process_dead

from middleware.settings.reloader import LiveSettings

WorkerMain = Callable[[LiveSettings, socket.socket], None]

_POLL_SECONDS = 0.2

log = logging.getLogger("debate.server")


async def supervise_workers(
    worker_count: int, worker_main: WorkerMain, live_settings: LiveSettings, listener: socket.socket
) -> None:
    """Restart workers that exit. On SIGINT or SIGTERM, terminate them all and wait."""
    stop_requested = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_requested.set())

    def start_worker() -> BaseProcess:
        context = multiprocessing.get_context("spawn")
        worker = context.Process(
            target=_run_supervised_worker, args=(worker_main, live_settings, listener)
        )
        worker.start()
        return worker

    # Track reloads, so that a replacement worker starts with the last valid settings.
    reload_task = asyncio.create_task(live_settings.watch_file(lambda _: None))
    workers = [start_worker() for _ in range(worker_count)]
    while not stop_requested.is_set():
        for index, worker in enumerate(workers):
            if not worker.is_alive():
                fields = {"pid": worker.pid, "exit_code": worker.exitcode}
                log.error("a worker died", extra={"fields": fields})
                mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                workers[index] = start_worker()
        await asyncio.sleep(_POLL_SECONDS)
    reload_task.cancel()
    # The kernel queues connections while any process has the socket open.
    listener.close()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()


def _run_supervised_worker(
    worker_main: WorkerMain, live_settings: LiveSettings, listener: socket.socket
) -> None:
    def terminate_on_parent_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=terminate_on_parent_exit, daemon=True).start()
    with suppress(KeyboardInterrupt):
        worker_main(live_settings, listener)
