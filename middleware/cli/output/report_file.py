"""The HTML file that `--report` names."""

from pathlib import Path

from middleware.errors import ProxyError


def validate_report_path(path: Path) -> None:
    """Call this before the experiment, so that an invalid path costs no model calls."""
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise ProxyError(f"{path}: --report must be an .html file in an existing directory.")


def write_report(path: Path, html: str) -> None:
    try:
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        hint = "Specify another file with --report; the calls are recorded."
        raise ProxyError(f"{path}: {error.strerror}. {hint}") from None
