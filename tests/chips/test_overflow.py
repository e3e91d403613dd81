"""A request whose own arithmetic overflows, on a healthy chip."""

import pytest
from safetensors.torch import load_file, save_file

from tests.checkpoints import write_model
from tests.harness import Server, berth, compiled, ids

HUGE = 3  # A token that is in no golden.


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_it_fails_alone_with_no_reset_and_other_prefixes_stay_cached(family, tmp_path):
    source = write_model(tmp_path / "source", family, tie_word_embeddings=False)
    tensors = load_file(source / "model.safetensors")
    # Its square is infinite, which a careless norm turns into a row of zeros.
    tensors["model.embed_tokens.weight"][HUGE, 0] = 1e30
    save_file(tensors, source / "model.safetensors")
    calbin = compiled(source, tmp_path, "--weights", "f32")
    sound = ("--tokens", ids(range(10, 80)), "--max-tokens", 1)
    with Server("--model-root", tmp_path) as server:
        server("load", "model", calbin)
        server("generate", "model", *sound)
        assert "not finite" in server.refusal("generate", "model", "--tokens", ids([5, HUGE, 6]))
        again = server("generate", "model", *sound)
        assert again["tokens"] == berth("run", calbin, *sound)["tokens"]
        assert again["reused_prompt_tokens"] == 64
        assert [chip["resets"] for chip in server("health")["chips"]] == [0, 0]
