"""Select the sentence that contains the answer of a reply. The entry point is `reply.py`."""
