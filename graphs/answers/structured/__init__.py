"""Parse JSON replies and tool calls, and reduce them to comparable answers."""
