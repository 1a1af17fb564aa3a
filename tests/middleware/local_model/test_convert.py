import json

import pytest

from middleware.errors import ProxyError


def test_conversion_preserves_tensors_and_vocabulary(checkpoint, tmp_path):
    import gguf

    from middleware.local_model.convert import convert_checkpoint

    directory, values = checkpoint
    convert_checkpoint(directory, tmp_path / "tiny.gguf")

    reader = gguf.GGUFReader(tmp_path / "tiny.gguf")
    assert {tensor.name: tensor.tensor_type.name for tensor in reader.tensors} == {
        "token_embd.weight": "Q8_0",
        "output_norm.weight": "F32",
        "blk.0.attn_k.weight": "Q8_0",
        "blk.0.ffn_down.weight": "F16",  # Its row length is not a multiple of the block size.
    }
    key_tensor = next(tensor for tensor in reader.tensors if "attn_k" in tensor.name)
    interleaved_rows = values["model.layers.0.self_attn.k_proj.weight"][[0, 2, 1, 3, 4, 6, 5, 7]]
    assert gguf.dequantize(key_tensor.data, key_tensor.tensor_type) == pytest.approx(
        interleaved_rows, abs=0.02
    )
    assert reader.fields["tokenizer.ggml.tokens"].contents() == ["a", "b", "ab", "<end>", "[PAD4]"]
    assert reader.fields["tokenizer.ggml.merges"].contents() == ["a b"]
    assert reader.fields["llama.rope.freq_base"].contents() == 500


def build_split_tokenizer(pattern):
    steps = [{"type": "Split", "pattern": {"Regex": pattern}}, {"type": "ByteLevel"}]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def test_smollm3_gets_its_architecture_and_pre_tokenizer(checkpoint, tmp_path):
    import gguf

    from middleware.local_model import convert

    changes = {
        "config.json": {"model_type": "smollm3", "no_rope_layer_interval": 4},
        "tokenizer.json": build_split_tokenizer(convert._LLAMA_3_SPLIT_PATTERN),
    }
    for file, change in changes.items():
        path = checkpoint[0] / file
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    convert.check_convertible(checkpoint[0])
    convert.convert_checkpoint(checkpoint[0], tmp_path / "tiny.gguf")

    fields = gguf.GGUFReader(tmp_path / "tiny.gguf").fields
    assert fields["general.architecture"].contents() == "smollm3"
    assert fields["tokenizer.ggml.pre"].contents() == "smaug-bpe"
    assert fields["smollm3.rope.freq_base"].contents() == 500


@pytest.mark.parametrize(
    ("file", "change", "reason"),
    [
        ("config.json", {"model_type": "gpt2"}, "architecture is gpt2"),
        ("config.json", {"rope_scaling": {"factor": 8}}, "rope_scaling"),
        ("config.json", {"rope_parameters": {"rope_type": "llama3"}}, "rope_scaling"),
        ("config.json", {"model_type": "smollm3", "no_rope_layer_interval": 2}, "no_rope"),
        ("tokenizer.json", {"pre_tokenizer": None}, "tokenizer"),
        ("tokenizer.json", build_split_tokenizer(r"\w+"), "tokenizer"),
    ],
)
def test_unsupported_checkpoint_is_rejected(checkpoint, file, change, reason):
    from middleware.local_model.convert import check_convertible

    path = checkpoint[0] / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ProxyError, match=reason):
        check_convertible(checkpoint[0])
