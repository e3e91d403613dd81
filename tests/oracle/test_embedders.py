"""Folders of sentence-transformers, against that library."""

import json
import shutil

import numpy as np
import openai
import peft
import pytest
from sentence_transformers import SentenceTransformer

from tests.checkpoints import edit_json, write_embedder
from tests.gguf_files import write_gguf
from tests.harness import Server, compiled, refusal

PIPELINE = "config_sentence_transformers.json"
TRANSFORMER = "sentence_bert_config.json"
POOLING = "1_Pooling/config.json"
TOKENIZER = "tokenizer_config.json"
TEXTS = ["the", "The Ship is in the harbour", " the sea\n", "the sea is calm and " * 30 + "ship"]
QUERY = {"prompts": {"query": "the sea:", "other": "ship"}, "default_prompt_name": "query"}
OLDER_POOLING = {"pooling_mode": None, "pooling_mode_mean_tokens": False}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return {
        family: write_embedder(tmp_path_factory.mktemp(family), family, mode)
        for family, mode in [("bert", "mean"), ("qwen3", "lasttoken")]
    }


def edited(saved, folder, edits):
    """An edit of None removes the file."""
    shutil.copytree(saved, folder)
    for file, changes in edits.items():
        (folder / file).unlink() if changes is None else edit_json(folder / file, **changes)
    return folder


def check_embeddings(source, reference, folder, *options):
    expected = SentenceTransformer(str(reference), device="cpu").encode(TEXTS)
    with Server("--load", f"model={compiled(source, folder, *options)}") as server:
        for text, row in zip(TEXTS, expected, strict=True):
            actual = server("embed", "model", "--text", text, "--truncate")["embedding"]
            assert np.shape(actual) == row.shape
            assert np.linalg.norm(actual - row) < 1e-4 * np.linalg.norm(row), text


CASES = {
    "as saved": ("bert", {}),
    "the tokenizer's length": ("bert", {TOKENIZER: {"model_max_length": 20}}),
    "its own length wins": (
        "bert",
        {TOKENIZER: {"model_max_length": 20}, TRANSFORMER: {"max_seq_length": 30}},
    ),
    "a length among arguments": (
        "bert",
        {TRANSFORMER: {"tokenizer_args": {"model_max_length": 9}}},
    ),
    "no length": ("bert", {TOKENIZER: {"model_max_length": 10**30}}),
    "cut on the left": ("bert", {TOKENIZER: {"truncation_side": "left"}}),
    "default prompt": ("bert", {PIPELINE: QUERY}),
    "prompts without a default": ("bert", {PIPELINE: QUERY | {"default_prompt_name": None}}),
    "lower case": ("bert", {TRANSFORMER: {"do_lower_case": True}}),
    "fewer dimensions": ("bert", {PIPELINE: {"truncate_dim": 7}}),
    "older cls": ("bert", {POOLING: OLDER_POOLING | {"pooling_mode_cls_token": True}}),
    "a list of one mode": ("bert", {POOLING: {"pooling_mode": ["cls"]}}),
    "no modules": (
        "bert",
        {"modules.json": None, PIPELINE: QUERY, TOKENIZER: {"model_max_length": 20}},
    ),
    "decoder": ("qwen3", {}),
    "decoder with every setting": (
        "qwen3",
        {
            POOLING: OLDER_POOLING | {"pooling_mode_lasttoken": True, "include_prompt": False},
            PIPELINE: QUERY | {"truncate_dim": 7},
            TRANSFORMER: {"do_lower_case": True, "max_seq_length": 64},
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_embeddings_are_those_of_sentence_transformers(name, saved, tmp_path):
    family, edits = CASES[name]
    source = edited(saved[family], tmp_path / "model", edits)
    check_embeddings(source, source, tmp_path)


def test_the_transformer_may_be_in_a_folder_and_normalizing_may_be_left_out(saved, tmp_path):
    source = edited(saved["qwen3"], tmp_path / "model", {})
    (source / "0_Transformer").mkdir()
    for file in ("config.json", "model.safetensors", "tokenizer.json", TOKENIZER, TRANSFORMER):
        (source / file).rename(source / "0_Transformer" / file)
    modules = json.loads((source / "modules.json").read_text())[:2]
    modules[0]["path"] = "0_Transformer"
    (source / "modules.json").write_text(json.dumps(modules))
    check_embeddings(source, source, tmp_path)


def test_an_embedder_that_is_saved_as_an_adapter(saved, tmp_path):
    model = SentenceTransformer(str(saved["bert"]), device="cpu")
    model.add_adapter(peft.LoraConfig(target_modules=["query", "dense"], init_lora_weights=False))
    model.save(str(tmp_path / "model"), create_model_card=False)
    assert not (tmp_path / "model/model.safetensors").exists()
    check_embeddings(tmp_path / "model", tmp_path / "model", tmp_path)


@pytest.mark.parametrize("parallel", ["tensor", "pipeline"])
def test_a_decoder_embeds_on_two_chips(parallel, saved, tmp_path):
    check_embeddings(saved["qwen3"], saved["qwen3"], tmp_path, "--chips=2", "--parallel", parallel)


def test_a_gguf_file_with_last_token_pooling_is_an_embedder(saved, tmp_path):
    spec = json.loads((saved["qwen3"] / "tokenizer.json").read_text())["model"]
    keys = {
        "qwen3.pooling_type": 3,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": sorted(spec["vocab"], key=spec["vocab"].get),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in spec["merges"]],
    }
    file = write_gguf(saved["qwen3"], tmp_path / "model.gguf", keys=keys)
    check_embeddings(file, saved["qwen3"], tmp_path)


def test_a_decoder_embeds_a_batch_for_the_openai_client(saved, tmp_path):
    expected = SentenceTransformer(str(saved["qwen3"]), device="cpu").encode(TEXTS)
    load = f"model={compiled(saved['qwen3'], tmp_path)}"
    with Server("--http", "127.0.0.1:0", "--load", load) as server:
        url = f"http://{server.started['http_address']}/v1"
        answer = openai.OpenAI(base_url=url, api_key="any").embeddings.create(
            model="model", input=TEXTS
        )
    np.testing.assert_allclose([row.embedding for row in answer.data], expected, atol=1e-4)


def test_a_decoder_that_embeds_does_nothing_else(saved, tmp_path):
    with Server("--load", f"model={compiled(saved['qwen3'], tmp_path, '--context', 16)}") as server:
        assert "does not generate" in server.refusal("generate", "model", "--prompt", "the")
        assert "too long" in server.refusal("embed", "model", "--text", TEXTS[-1])
        assert "empty" in server.refusal("embed", "model", "--text", "")


@pytest.mark.parametrize(
    ("family", "edits", "message"),
    [
        ("bert", {POOLING: {"pooling_mode": "max"}}, '"pooling_mode" is "max"'),
        ("bert", {POOLING: {"pooling_mode": ["mean", "cls"]}}, "one mode at a time"),
        ("bert", {POOLING: {"pooling_mode": "lasttoken"}}, '"lasttoken"'),
        ("qwen3", {POOLING: {"pooling_mode": "mean"}}, '"pooling_mode" is "mean"'),
        ("bert", {POOLING: {"include_prompt": False}, PIPELINE: QUERY}, '"include_prompt"'),
        ("bert", {POOLING: None}, "has no 1_Pooling/config.json"),
        ("bert", {PIPELINE: {"default_prompt_name": "absent"}}, "not among the prompts"),
        ("bert", {PIPELINE: {"model_type": "CrossEncoder"}}, '"CrossEncoder"'),
        ("bert", {TRANSFORMER: {"transformer_task": "fill-mask"}}, '"fill-mask"'),
        ("bert", {TRANSFORMER: {"config_args": {"hidden_act": "relu"}}}, "config_args.hidden_act"),
        ("qwen3", {TRANSFORMER: {"modality_config": {"message": {}}}}, "modality_config.message"),
    ],
)
def test_what_is_not_implemented_is_refused_without_the_weights(
    family, edits, message, saved, tmp_path
):
    source = edited(saved[family], tmp_path / "model", edits | {"model.safetensors": None})
    assert message in refusal("compile", source, "-o", tmp_path / "out")


@pytest.mark.parametrize("kind", ["sentence_transformers.models.Dense", "custom.Normalize"])
def test_another_module_is_refused_by_name(kind, saved, tmp_path):
    source = edited(saved["bert"], tmp_path / "model", {})
    modules = json.loads((source / "modules.json").read_text())
    modules[2]["type"] = kind
    (source / "modules.json").write_text(json.dumps(modules))
    assert kind in refusal("compile", source, "-o", tmp_path / "out")
