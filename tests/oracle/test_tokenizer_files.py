"""The files beside tokenizer.json, against AutoTokenizer of transformers."""

import json
import random

import pytest
import transformers

from tests.harness import berth, invoke
from tests.oracle.test_text import PIECES, TOKENIZERS

CONFIG = "tokenizer_config.json"
MARKERS = ["<|a|>", "<|b|>", " <|a|> ", "<|A|>", "<s>", "</s>", "[CLS]", "harbour"]
TEXT = "the" + "".join(random.Random(1).choices(PIECES + MARKERS * 2, k=3000))
GPT2_SIZE = 50257


def named(name, **settings):
    return {CONFIG: {"tokenizer_class": name, **settings}}


def decoder(*tokens, first=GPT2_SIZE):
    return {str(first + i): token for i, token in enumerate(tokens)}


A_AND_B = decoder({"content": "<|a|>", "special": True, "lstrip": True}, {"content": "<|b|>"})

# Each has a tokenizer, and the files beside it. Without tokenizer.json, the older files are there.
CASES = {
    "added_tokens_decoder": (
        "gpt2",
        named("PreTrainedTokenizerFast", added_tokens_decoder=A_AND_B),
    ),
    "added_tokens_decoder with a class": (
        "gpt2",
        named("GPT2TokenizerFast", added_tokens_decoder=A_AND_B),
    ),
    "flags that differ from the file's": (
        "gpt2",
        named(
            "PreTrainedTokenizerFast",
            added_tokens_decoder=decoder(
                {"content": "<|endoftext|>", "special": True, "rstrip": True}, first=GPT2_SIZE - 1
            ),
        ),
    ),
    "tokens with roles": (
        "gpt2",
        named(
            "PreTrainedTokenizerFast",
            pad_token="<|a|>",
            bos_token={"__type": "AddedToken", "content": "<|b|>", "rstrip": True},
            image_token="<s>",
            additional_special_tokens=["</s>", "the"],
        ),
    ),
    "older side files": (
        "gpt2",
        named("GPT2Tokenizer")
        | {
            "added_tokens.json": {"<|b|>": GPT2_SIZE, "<|a|>": GPT2_SIZE + 1},
            "special_tokens_map.json": {"pad_token": {"content": "<s>", "lstrip": True}},
        },
    ),
    "a prefix space": ("gpt2", named("GPT2Tokenizer", add_prefix_space=True)),
    "the class of the family": ("gpt2", {"config.json": {"model_type": "qwen3"}}),
    "vocab.json": ("gpt2", named("GPT2Tokenizer") | {"tokenizer.json": None}),
    "vocab.json for Qwen": ("gpt2", named("Qwen2Tokenizer") | {"tokenizer.json": None}),
    "vocab.txt": ("wordpiece", {"config.json": {"model_type": "bert"}, "tokenizer.json": None}),
    "cased": ("wordpiece", named("BertTokenizer", do_lower_case=False)),
    "accents and ideographs": (
        "wordpiece",
        named("BertTokenizer", strip_accents=False, tokenize_chinese_chars=False),
    ),
    "llama": ("sentencepiece", named("LlamaTokenizerFast", legacy=False)),
    "llama legacy": ("sentencepiece", named("LlamaTokenizer", legacy=True)),
    "Gemma": ("sentencepiece", named("GemmaTokenizer")),
    "Qwen3.5": ("gpt2", named("Qwen3_5Tokenizer")),
    "Qwen3.5 by its family": ("gpt2", {"config.json": {"model_type": "qwen3_5"}}),
    **{
        f"{family}, whose class is not trusted": (
            "sentencepiece",
            named("LlamaTokenizer", add_prefix_space=False)
            | {"config.json": {"model_type": family}},
        )
        for family in ("deepseek_v3", "mistral", "phi3")
    },
    "llama without a space": ("sentencepiece", named("LlamaTokenizer", add_prefix_space=False)),
}


def write_folder(folder, kind, files):
    tokenizer = TOKENIZERS[kind]()
    if "tokenizer.json" in files:
        tokenizer.model.save(str(folder))
    else:
        tokenizer.save(str(folder / "tokenizer.json"))
    for name, contents in ({"config.json": {"model_type": "llama"}} | files).items():
        if contents is not None:
            (folder / name).write_text(json.dumps(contents))
    return folder


@pytest.mark.parametrize("name", CASES)
def test_tokens_are_those_of_transformers(name, tmp_path):
    source = write_folder(tmp_path, *CASES[name])
    reference = transformers.AutoTokenizer.from_pretrained(source)
    expected = reference.encode(TEXT, add_special_tokens=False)
    assert berth("tokenize", source, f"--text={TEXT}")["tokens"] == expected


def test_an_id_that_does_not_follow_is_numbered_as_transformers_does_with_a_warning(tmp_path):
    tokens = decoder({"content": "<|a|>"}, first=GPT2_SIZE + 9)
    source = write_folder(tmp_path, "gpt2", named("GPT2Tokenizer", added_tokens_decoder=tokens))
    result = invoke("tokenize", source, "--text", "<|a|>", "--json")
    expected = transformers.AutoTokenizer.from_pretrained(source).encode("<|a|>")
    assert json.loads(result.stdout)["tokens"] == expected
    assert f"with the id {GPT2_SIZE + 9}" in result.stderr


def test_a_tokenizer_in_a_form_that_is_not_read_is_named(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e")
    assert "does not read the tokenizer in tokenizer.model" in (
        invoke("tokenize", tmp_path, "--text", "a").stderr
    )
