"""Convert a Llama or SmolLM3 checkpoint in safetensors to quantized GGUF, without PyTorch."""

import json
import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from middleware.errors import ProxyError

QUANTIZATIONS = ("Q4_0", "Q5_0", "Q8_0", "F16")
# Use Q8_0 below this parameter count; 4-bit quantization degrades small models.
_MIN_PARAMETERS_FOR_4_BIT = 1_000_000_000
_STORED_TYPES = {"BF16": Quant.BF16, "F16": Quant.F16, "F32": Quant.F32}

# llama.cpp identifies a pre-tokenizer by name, not by its steps in tokenizer.json.
_PRE_TOKENIZER_NAMES = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_LLAMA_3_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Transformers and llama.cpp use the same names for these, and they have the same tensors.
_ARCHITECTURES = ("llama", "smollm3")
# llama.cpp's SmolLM3 omits the rotary embedding in every fourth layer, whatever the file says.
_SMOLLM3_NO_ROPE_INTERVAL = 4
_UNSUPPORTED_FEATURES = (
    "rope_scaling",
    "quantization_config",
    "attention_bias",
    "mlp_bias",
    "use_sliding_window",
)


def check_convertible(directory: Path) -> None:
    """Raise if the model is unsupported. Reads only JSON files, so it can precede the download."""
    config = _read_json(directory / "config.json")
    architecture = config.get("model_type")
    if architecture not in _ARCHITECTURES:
        raise _build_unsupported_error(
            f"its architecture is {architecture}, not {' or '.join(_ARCHITECTURES)}"
        )
    if config.get("no_rope_layer_interval") not in (None, _SMOLLM3_NO_ROPE_INTERVAL):
        raise _build_unsupported_error(
            f"its no_rope_layer_interval is not {_SMOLLM3_NO_ROPE_INTERVAL}"
        )
    for feature in _UNSUPPORTED_FEATURES:
        if config.get(feature):
            raise _build_unsupported_error(f"it uses {feature}")
    if _get_rope_parameters(config).get("rope_type", "default") != "default":
        raise _build_unsupported_error("it uses rope_scaling")
    _get_pre_tokenizer_name(_read_json(directory / "tokenizer.json"))


def convert_checkpoint(directory: Path, target: Path, quantization: str | None = None) -> None:
    """Write `target` one tensor at a time, so the unquantized model need not fit in memory."""
    config = _read_json(directory / "config.json")
    tensors = _load_tensors(directory, config)
    parameter_count = sum(math.prod(tensor.shape) for tensor in tensors.values())
    requested_type = Quant[
        quantization or ("Q8_0" if parameter_count < _MIN_PARAMETERS_FOR_4_BIT else "Q4_0")
    ]
    tensor_types = {
        name: _select_tensor_type(name, tensor.shape, requested_type)
        for name, tensor in tensors.items()
    }

    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{requested_type.name}"])
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, directory, config["vocab_size"])
    for name, tensor in tensors.items():
        byte_count = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor_types[name]))
        writer.add_tensor_info(
            name, tensor.shape, np.dtype(np.float32), byte_count, tensor_types[name]
        )
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name in track(
            tensors, f"Converting to {requested_type.name}", console=Console(stderr=True)
        ):
            values = _read_tensor_values(tensors[name])
            if name.endswith(("attn_q.weight", "attn_k.weight")):
                values = interleave_rotary_halves(values, _get_head_size(config))
            writer.write_tensor_data(gguf.quantize(values, tensor_types[name]))
    finally:
        writer.close()


def interleave_rotary_halves(rows: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Transformers rotates a head's row i with row i + half; llama.cpp, adjacent rows."""
    halves = rows.reshape(-1, 2, head_size // 2, rows.shape[1])
    return halves.swapaxes(1, 2).reshape(rows.shape)


def _load_tensors(directory: Path, config: dict[str, Any]) -> dict[str, LocalTensor]:
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = {}
    for shard in sorted(directory.glob("model*.safetensors")):
        for stored_name, tensor in SafetensorsLocal(shard).tensors.items():
            if stored_name.endswith("rotary_emb.inv_freq"):  # Derived from rope_theta.
                continue
            name = name_map.get_name(stored_name, try_suffixes=(".weight",))
            if name is None or tensor.dtype not in _STORED_TYPES:
                raise _build_unsupported_error(f"it has the {tensor.dtype} tensor {stored_name}")
            tensors[name] = tensor
    return tensors


def _select_tensor_type(name: str, shape: tuple[int, ...], requested_type: Quant) -> Quant:
    if len(shape) == 1:
        return Quant.F32
    if requested_type == Quant.F16 or shape[-1] % gguf.GGML_QUANT_SIZES[requested_type][0]:
        return Quant.F16
    # Quantization error in the embedding and output matrices directly affects the logits.
    return Quant.Q8_0 if name in ("token_embd.weight", "output.weight") else requested_type


def _read_tensor_values(tensor: LocalTensor) -> NDArray[np.float32]:
    rows = tensor.mmap_bytes().reshape(*tensor.shape[:-1], -1)
    return gguf.dequantize(rows, _STORED_TYPES[tensor.dtype])


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    head_count = config["num_attention_heads"]
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_count)
    writer.add_head_count_kv(config.get("num_key_value_heads") or head_count)
    writer.add_key_length(_get_head_size(config))
    writer.add_value_length(_get_head_size(config))
    writer.add_rope_dimension_count(_get_head_size(config))
    writer.add_rope_freq_base(_get_rope_parameters(config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, directory: Path, vocab_size: int) -> None:
    tokenizer = _read_json(directory / "tokenizer.json")
    tokens = [f"[PAD{index}]" for index in range(vocab_size)]
    types = [gguf.TokenType.UNUSED] * vocab_size
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], types[index] = text, gguf.TokenType.NORMAL
    for added_token in tokenizer["added_tokens"]:
        token_type = (
            gguf.TokenType.CONTROL if added_token["special"] else gguf.TokenType.USER_DEFINED
        )
        tokens[added_token["id"]], types[added_token["id"]] = added_token["content"], token_type
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_get_pre_tokenizer_name(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    gguf.SpecialVocab(directory, load_merges=True, n_vocab=vocab_size).add_to_gguf(
        writer, quiet=True
    )


def _get_pre_tokenizer_name(tokenizer: dict[str, Any]) -> str:
    pre_tokenizer = tokenizer.get("pre_tokenizer") or {}
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    step_types = tuple(step.get("type") for step in steps)
    is_llama_3_split = step_types == ("Split", "ByteLevel") and steps[0].get("pattern") == {
        "Regex": _LLAMA_3_SPLIT_PATTERN
    }
    if is_llama_3_split:
        return "smaug-bpe"  # The pattern of "llama-bpe", without its implicit BOS token.
    if step_types not in _PRE_TOKENIZER_NAMES:
        raise _build_unsupported_error("its tokenizer is not SmolLM's, SmolLM3's or GPT-2's")
    return _PRE_TOKENIZER_NAMES[step_types]


def _get_head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _get_rope_parameters(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_parameters") or config  # Transformers 5 nests these.


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def _build_unsupported_error(reason: str) -> ProxyError:
    return ProxyError(f"{reason}, so it cannot be converted. Name a GGUF version of it instead.")
