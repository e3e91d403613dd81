"""Tiny models of random weights that have chat templates, and ways to call their server."""

import json
import urllib.request
from pathlib import Path

import openai
import tokenizers
import transformers

from tests.checkpoints import VOCABULARY, write_model, write_tokenizer

# By the template's name: its control tokens, of which the first ends a turn, and its other tags.
# As in DeepSeek's tokenizers, one marker of a turn is no control token.
MARKERS = {
    "tagged": (["<|im_end|>", "<|im_start|>", "<think>", "</think>"], ["<tool_call>"]),
    "bare": (["<|eot_id|>", "<|end_header_id|>", "<s>"], ["<|start_header_id|>"]),
}


def write_chat_model(folder, name):
    write_tokenizer(
        write_model(folder, "llama", vocab_size=VOCABULARY + 8, max_position_embeddings=2048)
    )
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    special, ordinary = MARKERS[name]
    # As Phi-3's do, the marker that ends a turn takes the white space after it.
    tokenizer.add_special_tokens([tokenizers.AddedToken(special[0], rstrip=True), *special[1:]])
    tokenizer.add_tokens(ordinary)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>" if "<s>" in special else None,
        chat_template=Path(f"tests/templates/{name}_calls.jinja").read_text(),
    ).save_pretrained(folder)
    return folder


def client_of(server):
    url = f"http://{server.started['http_address']}/v1"
    return openai.OpenAI(base_url=url, api_key="any", max_retries=0)


def post(server, path, **body):
    url = f"http://{server.started['http_address']}{path}"
    headers = {"Content-Type": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as r:
        return json.load(r)
