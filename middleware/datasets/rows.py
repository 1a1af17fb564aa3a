"""Converts the request of a transcript to a dataset row, without a label."""

from graphs.core.models import Json

REQUEST_COLUMNS = ("tools", "tool_choice", "response_format")
# Marks a row whose last assistant turn is part of the request, and not its label.
PREFILL_COLUMN = "prefill"


def build_dataset_row(request: Json) -> Json:
    """Return the fields of `request` that `read_examples` accepts."""
    overrides = request.get("debate") or {}
    positions = [str(position) for position in overrides.get("positions") or []]
    fields = {
        "messages": request["messages"],
        **{name: request.get(name) for name in REQUEST_COLUMNS},
        "source": overrides.get("source"),
        "choices": positions if len(positions) > 1 else None,
        PREFILL_COLUMN: request["messages"][-1].get("role") == "assistant",
    }
    return {name: value for name, value in fields.items() if value}
