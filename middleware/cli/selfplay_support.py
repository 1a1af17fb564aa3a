"""Argument parsing and error handling for `pixels` and `games`. Imports no optional package."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from middleware.errors import ProxyError

_EXTRA_PACKAGES = ("matplotlib", "numba", "numpy")
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert a missing `selfplay` extra or a file system error to a `ProxyError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA_PACKAGES:
            raise
        raise ProxyError(
            f"This command needs the selfplay extra ({error.name} is missing). "
            "Install debate-proxy[selfplay], or run `uv sync --extra selfplay` in a checkout."
        ) from error
    except OSError as error:
        raise ProxyError(str(error)) from error


def parse_plot_path(text: str) -> Path:
    """Validate the path during argument parsing, so that a long run cannot fail on it later."""
    path = Path(text)
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"must end in one of {', '.join(_PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"directory {path.parent} does not exist")
    return path
