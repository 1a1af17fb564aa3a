import json
from importlib.util import find_spec

import pytest

from tests.support.programs import skip_or_fail_if_missing


@pytest.fixture(scope="session")
def local_extra():
    if find_spec("xllamacpp") is None:
        skip_or_fail_if_missing("the `local` extra")


@pytest.fixture
def checkpoint(local_extra, tmp_path):
    """Return the directory of a minimal Llama checkpoint, and its tensors by name."""
    import numpy as np

    random = np.random.default_rng(0)
    shapes = {
        "model.embed_tokens.weight": (5, 32),
        "model.norm.weight": (32,),
        "model.layers.0.self_attn.k_proj.weight": (8, 32),
        "model.layers.0.mlp.down_proj.weight": (32, 40),
    }
    tensors = {name: random.normal(size=shape).astype("<f4") for name, shape in shapes.items()}
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    directory = tmp_path / "checkpoint"
    directory.mkdir()
    header_bytes = json.dumps(header).encode()
    (directory / "model.safetensors").write_bytes(
        len(header_bytes).to_bytes(8, "little") + header_bytes + data
    )
    config = {
        "model_type": "llama",
        "vocab_size": 5,
        "max_position_embeddings": 64,
        "num_hidden_layers": 1,
        "hidden_size": 32,
        "intermediate_size": 40,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_theta": 500.0},
    }
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
        "added_tokens": [{"id": 3, "content": "<end>", "special": True}],
    }
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    return directory, tensors
