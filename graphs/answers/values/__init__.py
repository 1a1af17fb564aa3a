"""Parse an answer span into a number, date or name. The entry point is `span.py`."""
