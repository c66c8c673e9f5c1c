"""Writes a two-layer model with random weights. Its output is meaningless, but its prompt cache is real."""

import itertools
import string
from pathlib import Path

import gguf
import numpy as np

from provider_drift.simulator import generate_text

LAYER_COUNT = 2
EMBEDDING_LENGTH = 64
HEAD_COUNT = 1
FEED_FORWARD_LENGTH = 128
CONTEXT_TOKENS = 32_768

CHAT_TEMPLATE = (
    "{% for message in messages %}[{{ message.role }}] {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant] {% endif %}"
)
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def write_model(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT_TOKENS)
    writer.add_block_count(LAYER_COUNT)
    writer.add_embedding_length(EMBEDDING_LENGTH)
    writer.add_feed_forward_length(FEED_FORWARD_LENGTH)
    writer.add_head_count(HEAD_COUNT)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_chat_template(CHAT_TEMPLATE)
    special_count, subword_count = _add_vocabulary(writer)
    _add_weights(writer, special_count, subword_count)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter) -> tuple[int, int]:
    token_type = gguf.TokenType
    special = {"<unk>": token_type.UNKNOWN, "<s>": token_type.CONTROL, "</s>": token_type.CONTROL}
    special |= {f"<0x{byte:02X}>": token_type.BYTE for byte in range(256)}
    words = _build_subwords()
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*special, *words])
    writer.add_token_types([*special.values(), *[token_type.NORMAL] * len(words)])
    # Longer subwords merge first, which minimizes the token count of a word.
    writer.add_token_scores([0.0] * len(special) + [float(len(word)) for word in words])
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    return len(special), len(words)


def _build_subwords() -> list[str]:
    """Return subwords of all trigrams and the simulator's words, which give realistic token counts."""
    trigrams = {"".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)}
    filler_words = set(generate_text(20_000).replace(".", "").split())
    words = [space + word for word in trigrams | filler_words for space in (_SPACE, "")]
    # The tokenizer builds a subword only by merging shorter ones, so include every prefix.
    return sorted({word[:length] for word in words for length in range(1, len(word) + 1)})


def _add_weights(writer: gguf.GGUFWriter, special_count: int, subword_count: int) -> None:
    rng = np.random.default_rng(0)

    def sample_weights(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32) / 5

    ones = np.ones(EMBEDDING_LENGTH, dtype=np.float32)
    output = sample_weights(special_count + subword_count, EMBEDDING_LENGTH)
    # A single byte token can be invalid UTF-8, so give the special tokens a logit of 0.
    output[:special_count] = 0
    writer.add_tensor("token_embd.weight", sample_weights(special_count + subword_count, EMBEDDING_LENGTH))
    writer.add_tensor("output_norm.weight", ones)
    writer.add_tensor("output.weight", output)
    for layer_index in range(LAYER_COUNT):
        tensors = {
            **dict.fromkeys(("attn_norm", "ffn_norm"), ones),
            **{
                name: sample_weights(EMBEDDING_LENGTH, EMBEDDING_LENGTH)
                for name in ("attn_q", "attn_k", "attn_v", "attn_output")
            },
            **{
                name: sample_weights(FEED_FORWARD_LENGTH, EMBEDDING_LENGTH) for name in ("ffn_gate", "ffn_up")
            },
            "ffn_down": sample_weights(EMBEDDING_LENGTH, FEED_FORWARD_LENGTH),
        }
        for name, tensor in tensors.items():
            writer.add_tensor(f"blk.{layer_index}.{name}.weight", tensor)
