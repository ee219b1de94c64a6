"""Downloads one of the demo's models from Hugging Face and writes it as an F32 GGUF file.

This covers what the demo needs, plain Llama and GPT-2, and is no general converter.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

EXIT_UNAVAILABLE = 3
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")

Json = dict[str, Any]
Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path

    def read_json(self, file: str) -> Json:
        document: Json = json.loads((self.folder / file).read_text(encoding="utf-8"))
        return document

    def tensors(self) -> Iterator[tuple[str, Weights]]:
        # safetensors' NumPy loader cannot read bfloat16, so take the raw bytes.
        data = (self.folder / "model.safetensors").read_bytes()
        stored = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
        for name, tensor in sorted(stored.items()):
            yield name, decode(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])


def decode(data: bytes, dtype: str) -> Weights:
    if dtype == "F32":
        return np.frombuffer(data, np.float32)
    if dtype == "BF16":  # The upper half of a float32.
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    raise ValueError(f"weights of type {dtype} are not supported")


def download(repository: str) -> Checkpoint:
    paths = [Path(hf_hub_download(repository, file)) for file in FILES]
    return Checkpoint(repository.rpartition("/")[2], paths[0].parent)


def add_tokenizer(writer: gguf.GGUFWriter, checkpoint: Checkpoint, pre_tokenizer: str) -> None:
    config = checkpoint.read_json("config.json")
    tokenizer = checkpoint.read_json("tokenizer.json")
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(ids, key=ids.get)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if template := checkpoint.read_json("tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def gguf_name(names: gguf.TensorNameMap, name: str) -> str:
    renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
    if renamed is None:
        raise ValueError(f"tensor {name} has no GGUF name")
    return renamed


def interleave_rotary_pairs(projection: Weights, head_size: int) -> Weights:
    """Hugging Face rotates row i of a head with row i + head_size / 2; ggml rotates neighbouring rows."""
    rows = np.arange(len(projection)).reshape(-1, 2, head_size // 2)
    return projection[rows.transpose(0, 2, 1).ravel()]


def add_llama(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    config = checkpoint.read_json("config.json")
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, checkpoint, "smollm")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in checkpoint.tensors():
        rotary = name.endswith(("q_proj.weight", "k_proj.weight"))
        writer.add_tensor(gguf_name(names, name), interleave_rotary_pairs(weights, head_size) if rotary else weights)


def add_gpt2(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    config = checkpoint.read_json("config.json")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    add_tokenizer(writer, checkpoint, "gpt-2")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, weights in checkpoint.tensors():
        if name.endswith(".attn.bias"):  # The causal mask, which llama.cpp builds itself.
            continue
        transposed = name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight"))
        writer.add_tensor(gguf_name(names, name), np.ascontiguousarray(weights.T) if transposed else weights)


ARCHITECTURES = {"llama": add_llama, "gpt2": add_gpt2}


def convert(checkpoint: Checkpoint, output: Path) -> None:
    architecture = checkpoint.read_json("config.json").get("model_type")
    if architecture not in ARCHITECTURES:
        raise ValueError(f"architecture {architecture} is not one of {', '.join(ARCHITECTURES)}")
    writer = gguf.GGUFWriter(output, architecture)
    writer.add_name(checkpoint.name)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    ARCHITECTURES[architecture](writer, checkpoint)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"Exit status {EXIT_UNAVAILABLE} means that the download failed."
    )
    parser.add_argument("repository", help="for example HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    arguments = parser.parse_args()

    try:
        checkpoint = download(arguments.repository)
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        print(f"convert: cannot download {arguments.repository}: {error}", file=sys.stderr)
        return EXIT_UNAVAILABLE
    try:
        convert(checkpoint, arguments.output)
    except (OSError, ValueError) as error:
        print(f"convert: cannot convert {arguments.repository}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
