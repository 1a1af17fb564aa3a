import json

import pytest

from middleware.datasets.loader import read_examples


@pytest.fixture
def load_examples(tmp_path):
    def load_examples(content, name="data.csv", **options):
        if isinstance(content, list):
            content, name = "\n".join(map(json.dumps, content)), "data.jsonl"
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_examples(path, **options)

    return load_examples
