"""Writing a SmolLM's safetensors as one quantized GGUF file, which any Ollama can import."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant
from gguf.utility import LocalTensor, SafetensorsLocal

from bootstrap.console import Bar

SPLITTING_RULES = {"llama": "smollm", "smollm3": "smaug-bpe"}
"""llama.cpp's name for how each architecture's tokenizer splits text.

Under the default rule, punctuation is split from the space before it. The models never saw JSON
in such tokens, and put stray characters into a call's arguments.
"""


def convert(folder: Path, target: Path, quantization: str) -> None:
    """Convert one tensor at a time, so that a model of any size fits in memory."""
    config = json.loads((folder / "config.json").read_bytes())
    quant = Quant[quantization]
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant.name}"])
    _add_sizes(writer, config)
    _add_tokenizer(writer, folder, SPLITTING_RULES[config["model_type"]])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    plan = [
        (name, tensor, _precision(name, tensor, quant))
        for file in sorted(folder.glob("*.safetensors"))
        for name, tensor in SafetensorsLocal(file).tensors.items()
    ]
    for name, tensor, kind in plan:
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        known_as = str(names.get_name(name, try_suffixes=[".weight"]))
        writer.add_tensor_info(known_as, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    with Bar(desc="Converting", total=sum(tensor.data_range.size for _, tensor, _ in plan)) as bar:
        for name, tensor, kind in plan:
            writer.write_tensor_data(gguf.quantize(_values(name, tensor, config), kind))
            bar.update(tensor.data_range.size)
    writer.close()


def _add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, splitting_rule: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {
        id_: (text, gguf.TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        by_id[added["id"]] = (added["content"], kind)
    texts, kinds = zip(*(by_id[id_] for id_ in range(len(by_id))), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting_rule)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges(gguf.SpecialVocab(folder, load_merges=True).merges)
    writer.add_eos_token_id(texts.index("<|im_end|>"))
    writer.add_add_bos_token(False)


def _precision(name: str, tensor: LocalTensor, quant: Quant) -> Quant:
    """Norms stay exact. The embeddings also pick each next token, so they keep at least 8 bits."""
    if len(tensor.shape) == 1:
        return Quant.F32
    return Quant.Q8_0 if "embed_tokens" in name and quant is Quant.Q4_0 else quant


def _values(name: str, tensor: LocalTensor, config: dict[str, Any]) -> np.ndarray:
    rows = tensor.mmap_bytes().reshape(*tensor.shape[:-1], -1)
    values: np.ndarray = gguf.dequantize(rows, Quant[tensor.dtype])
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # Hugging Face rotates a head's two halves together, and llama.cpp its neighbouring rows.
        half = config["hidden_size"] // config["num_attention_heads"] // 2
        return values.reshape(-1, 2, half, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    return values
