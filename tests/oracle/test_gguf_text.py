"""Tokenizers from GGUF files, against `tokenizers` and llama.cpp's own test files."""

import json
import random
import unicodedata
from pathlib import Path

import gguf
import pytest

from tests.harness import berth
from tests.llama_convert import source
from tests.oracle.test_text import PIECES, TOKENIZERS


def write_vocabulary(tokenizer, path, words):
    spec = json.loads(tokenizer.to_str())
    special = {token["id"] for token in spec["added_tokens"]}
    ids = range(tokenizer.get_vocab_size())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(words)
    writer.add_token_list([tokenizer.id_to_token(i) for i in ids])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in spec["model"]["merges"]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("name", "words"),
    [("gpt2", "gpt-2"), ("smollm", "smollm"), ("qwen", "qwen2"), ("llama3", "llama-bpe")],
)
def test_tokens_are_those_of_tokenizers(name, words, tmp_path):
    tokenizer = TOKENIZERS[name]()
    file = write_vocabulary(tokenizer, tmp_path / "vocabulary.gguf", words)
    for seed in range(2):
        text = "".join(random.Random(seed).choices(PIECES, k=6000))
        expected = tokenizer.encode(text, add_special_tokens=False).ids
        assert berth("tokenize", file, f"--text={text}")["tokens"] == expected


def test_sentencepiece_scores_give_the_merges_of_tokenizers(tmp_path):
    tokenizer = TOKENIZERS["sentencepiece"]()
    spec = json.loads(tokenizer.to_str())["model"]
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(spec["merges"])))}
    tokens = sorted(spec["vocab"], key=spec["vocab"].get)
    kinds = {"<unk>": gguf.TokenType.UNKNOWN} | {
        f"<0x{i:02X}>": gguf.TokenType.BYTE for i in range(256)
    }
    writer = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_scores([-float(ranks.get(token, 0)) for token in tokens])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    text = "".join(random.Random(1).choices(PIECES, k=6000))
    expected = tokenizer.encode(text, add_special_tokens=False).ids
    assert berth("tokenize", writer.path, f"--text={text}")["tokens"] == expected


@pytest.mark.parametrize("name", ["gemma-4", "gpt-2", "llama-spm", "qwen35", "refact"])
def test_the_cases_of_llama_cpp(name):
    file = source() / f"models/ggml-vocab-{name}.gguf"
    between = "\n__ggml_vocab_test__\n"
    texts = Path(f"{file}.inp").read_bytes().decode().removesuffix(between).split(between)
    lines = Path(f"{file}.out").read_text().split("\n")[:-1]
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        # Qwen's own tokenizer composes accents, as Berth does, and llama.cpp does not.
        if name.startswith("qwen") and not unicodedata.is_normalized("NFC", text):
            continue
        assert berth("tokenize", file, "--text", text)["tokens"] == list(map(int, line.split()))
