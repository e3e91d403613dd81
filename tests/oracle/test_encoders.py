"""Berth's encoders against those of transformers."""

import numpy as np
import pytest
import torch
import transformers

from tests.checkpoints import VOCABULARY, write_model
from tests.harness import MINILM, Server, berth, compiled


def error(actual, expected):
    assert np.shape(actual) == expected.shape
    return np.linalg.norm(actual - expected.numpy()) / np.linalg.norm(expected.numpy())


@pytest.mark.parametrize("chips", [1, 2])
def test_hidden_states_match_with_padding_masks_and_types(chips, tmp_path):
    source = write_model(tmp_path / "model", "bert")
    reference = transformers.AutoModel.from_pretrained(source).requires_grad_(False)
    calbin = compiled(source, tmp_path, "--weights", "f32", "--chips", chips)
    with Server("--load", f"bert={calbin}") as server:
        for length in (1, 16, 17, 50):
            inputs = {
                "input_ids": torch.randint(VOCABULARY, (1, length)),
                "attention_mask": (torch.arange(length) % 5 != 3).long()[None],
                "token_type_ids": torch.randint(2, (1, length)),
            }
            flags = []
            for name, tensor in inputs.items():
                np.save(tmp_path / name, tensor.numpy())
                flags += ["--input", f"{name}={tmp_path / name}.npy"]
            output = tmp_path / "states.npy"
            server("infer", "bert", *flags, "--output", f"last_hidden_state={output}")
            assert error(np.load(output), reference(**inputs).last_hidden_state) < 1e-4

        assert '"attention_mask" is missing' in server.refusal("infer", "bert", *flags[:2])
        assert "no output" in server.refusal("infer", "bert", *flags, "--output", "y=y.npy")
        for wrong, message in [
            (np.full((1, 50), VOCABULARY), f"must hold 0 to {VOCABULARY - 1}"),
            (np.zeros((1, 51), int), "the model takes i32[1,50]"),
            (np.zeros((1, 50)), "is f32[1,50]"),
            (np.full((1, 50), 2**40), "does not fit 32 bits"),
        ]:
            np.save(tmp_path / "input_ids", wrong)
            assert message in server.refusal("infer", "bert", *flags)


@pytest.mark.parametrize(
    ("family", "chips"), [("distilbert", 1), ("roberta", 1), ("mpnet", 1), ("mpnet", 2)]
)
def test_other_encoders_match_with_padding_on_the_left_and_inside(family, chips, tmp_path):
    source = write_model(tmp_path / "model", family)
    reference = transformers.AutoModel.from_pretrained(source).requires_grad_(False)
    # Long enough for every one of MPNet's distances.
    tokens = torch.randint(2, VOCABULARY, (1, 200))
    tokens[0, [0, 1, 70]] = 1
    mask = (tokens != 1).long()
    np.save(tmp_path / "ids", tokens.numpy())
    np.save(tmp_path / "mask", mask.numpy())
    inputs = ["--input", "input_ids=ids.npy", "--input", "attention_mask=mask.npy"]
    calbin = compiled(source, tmp_path, "--chips", chips, "--batch", 1)
    berth("run", calbin, *inputs, "--output", "last_hidden_state=y.npy", cwd=tmp_path)
    expected = reference(tokens, attention_mask=mask).last_hidden_state
    assert error(np.load(tmp_path / "y.npy"), expected) < 1e-4


# An error of 0.1 between unit vectors is a cosine of 0.995.
@pytest.mark.parametrize(("weights", "limit"), [("f32", 1e-4), ("q8", 0.1)])
def test_minilm_gives_the_normalized_mean_of_its_states(weights, limit, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    reference = transformers.AutoModel.from_pretrained(MINILM).requires_grad_(False)
    with Server("--load", f"embed={compiled(MINILM, tmp_path, '--weights', weights)}") as server:
        for text in ("", "Ships rest in the harbour.", "Überfahrt nach 東京! " * 60):
            inputs = tokenizer(text, truncation=True, max_length=256, return_tensors="pt")
            mean = reference(**inputs).last_hidden_state[0].mean(dim=0)
            actual = server("embed", "embed", "--text", text, "--truncate")["embedding"]
            assert error(actual, mean / mean.norm()) < limit
        assert "--truncate" in server.refusal("embed", "embed", "--text", text)
        assert "does not generate" in server.refusal("generate", "embed", "--prompt", "hello")
