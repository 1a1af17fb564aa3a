"""The child process: runs llama.cpp's server until its standard input closes.

It reads the arguments of `start_server` as one JSON line from stdin, which keeps the API key out of
`ps`, and writes the server's address to stdout. The kernel closes stdin however the parent exits,
so the server is never orphaned.
"""

import json
import os
import sys
import threading
from pathlib import Path

import xllamacpp  # type: ignore[import-untyped]

SLOT_COUNT = 4
CONTEXT_TOKENS = 12_288  # The KV cache that all slots share; it dominates memory use.
MAX_NEW_TOKENS = 1024
_PROMPT_CACHE_MIB = 1024
_ERROR_LOG_LEVEL = 1


def start_server(path: str, alias: str, api_key: str) -> xllamacpp.Server:
    params = xllamacpp.CommonParams()
    params.model.path = path
    params.model_alias = {alias}
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [api_key]
    params.ui = False
    params.verbosity = _ERROR_LOG_LEVEL
    params.n_parallel = SLOT_COUNT
    params.kv_unified = True
    params.n_ctx = CONTEXT_TOKENS
    params.n_predict = MAX_NEW_TOKENS
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    # In the RAM cache, agents with equal responses share one entry, which only one can restore.
    params.cache_idle_slots = False
    if "smollm2" in alias.lower():  # Its built-in template silently ignores tools.
        params.chat_template = Path(__file__).with_name("smollm2.jinja").read_text("utf-8")
    if "smollm3" in alias.lower():
        # Reasoning would use most of MAX_NEW_TOKENS. "/think" in a system message enables it.
        params.enable_reasoning = 0
        params.default_template_kwargs = {"enable_thinking": "false"}
    return xllamacpp.Server(params)


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    parent_fd = os.dup(1)
    os.dup2(2, 1)  # Redirect llama.cpp's stdout to the log.
    server_arguments = json.loads(sys.stdin.readline())
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    try:
        server = start_server(**server_arguments)
    except RuntimeError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)  # A normal exit would block on the watcher thread's stdin lock.
    os.write(parent_fd, f"{server.listening_address}\n".encode())
    watcher.join()


if __name__ == "__main__":
    main()
