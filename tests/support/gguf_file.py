"""Writes a pretrained model as GGUF, for a real llama-server: `python -m tests.support.gguf_file MODEL FILE`.

It knows SmolLM2, and GPT-2 for when that cannot be had.
"""

import json
import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from tests.support.hub_models import FILES


def write_gguf(model, path, *, f32=False):
    """In f16, or in f32, which a llama.cpp that was built without F16C runs several times as fast."""
    folder = Path(snapshot_download(model, allow_patterns=FILES))
    config = json.loads((folder / "config.json").read_text())
    is_llama = config["model_type"] == "llama"
    writer = gguf.GGUFWriter(path, "llama" if is_llama else "gpt2")
    layers = (_describe_llama if is_llama else _describe_gpt2)(writer, config)
    writer.add_block_count(layers)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32 if f32 else gguf.LlamaFileType.MOSTLY_F16)
    _add_tokenizer(writer, folder, config, "smollm" if is_llama else "gpt-2")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.GPT2, layers)
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):  # GPT-2's causal mask
            continue
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates the two halves of a head against each other, and llama.cpp adjacent rows.
            half = config["hidden_size"] // config["num_attention_heads"] // 2
            weight = weight.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        elif ".c_" in name and weight.ndim == 2:  # GPT-2 keeps its matrices transposed
            weight = weight.T
        stored = weight.half() if weight.ndim == 2 and "wpe" not in name and not f32 else weight.float()
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), stored.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _describe_llama(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    return config["num_hidden_layers"]


def _describe_gpt2(writer, config):
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    return config["n_layer"]


def _add_tokenizer(writer, folder, config, pre_tokenizer):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {added["content"] for added in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := json.loads((folder / "tokenizer_config.json").read_text()).get("chat_template"):
        writer.add_chat_template(template)


if __name__ == "__main__":
    write_gguf(*sys.argv[1:])
