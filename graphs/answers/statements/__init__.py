"""Select the answer span within one sentence. The entry point is `sentence.py`."""
