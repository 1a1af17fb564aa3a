"""`debate-proxy check`."""

import argparse
from typing import TYPE_CHECKING

from middleware.cli.options import add_settings_options

if TYPE_CHECKING:
    from graphs.runtime.settings import ProtocolSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings_options(parser)


def run(args: argparse.Namespace) -> int:
    from middleware.settings.loader import load_settings
    from middleware.stores.factory import open_store
    from middleware.upstream.pricing import find_unpriced_models

    settings = load_settings(args.config, model=args.model)
    # Only the Redis client knows its options. It does not connect.
    open_store(settings, lambda _: None)
    print(f"The settings are valid (hash {settings.digest}).")
    print(f"Upstreams: {', '.join(settings.upstreams) or 'none, so the local model'}")
    print(f"Stores: {'Redis' if settings.redis_url else 'in-process'}")
    print(f"Keys: {', '.join(settings.keys) or 'none'}")
    print("Endpoints:")
    for name, endpoint in settings.endpoints.items():
        print(f"  {name}: {endpoint.protocol} on {_describe_calls(endpoint.debate)}")
        for index, stage in enumerate(endpoint.debate.stage_settings):
            print(f"    stage {index}: {_describe_calls(stage)}")
    if unpriced_models := find_unpriced_models(settings):
        print(f"Models with no known price (add them to `prices`): {', '.join(unpriced_models)}")
    return 0


def _describe_calls(settings: "ProtocolSettings") -> str:
    models = [spec.model or "the request's model" for spec in settings.answering_model_specs]
    call_count = settings.count_planned_calls()
    calls = f"{call_count} call{'s' * (call_count > 1)}"
    return f"{', '.join(dict.fromkeys(models))}, at most {calls}"
