"""With --hold-answers, a chip that turns bad changes nothing that a client sees."""

import json

import pytest

from tests.clients.chat_models import client_of
from tests.harness import Server, compiled

SCHEMA = {"type": "array", "items": {"type": "integer"}, "minItems": 8}
REQUESTS = {
    "a stop string": {"stop": ["no such text", "zq"]},
    "penalties": {"frequency_penalty": 1.5, "logprobs": 2},
    "a scored prompt": {"echo": True, "logprobs": 1},
    "several choices": {"n": 3},
}


@pytest.fixture(scope="module")
def server(root, chat_sources):
    source = next(iter(chat_sources.values()))
    compiled(source, source, "--weights", "f32", "--context", 512).rename(source / "chat.calbin")
    options = ("--http", "127.0.0.1:0", "--allow-faults", "--reset-budget", 1000)
    with Server(*options, "--model-root", root, "--model-root", source) as running:
        running("load", "chat", "--chips", "sim0-0", "--hold-answers")
        running("load", "embed", "--chips", "sim0-1", "--hold-answers")
        yield running


def resets(server, chip):
    return server("health")["chips"][chip]["resets"]


def survives_corruption(server, ask, chip=0, delays=(0, 3, 30, 70)):
    expected = ask()
    for delay in delays:
        before = resets(server, chip)
        server("fault", f"sim0-{chip}", "silent-corruption", "--after-jobs", delay)
        while resets(server, chip) == before:
            assert ask() == expected, delay


@pytest.mark.parametrize("settings", REQUESTS.values(), ids=REQUESTS)
def test_a_completion_is_the_same(server, settings):
    def ask():
        answer = client_of(server).completions.create(
            model="chat",
            prompt="the ship is in the harbour",
            max_tokens=120,
            seed=5,
            extra_body={"ignore_eos": True},
            **settings,
        )
        return answer.choices, answer.usage.completion_tokens

    survives_corruption(server, ask)


def test_a_stream_under_a_schema_is_the_same(server):
    def ask():
        chunks = client_of(server).chat.completions.create(
            model="chat",
            messages=[{"role": "user", "content": "numbers"}],
            response_format={"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
            max_tokens=120,
            seed=5,
            stream=True,
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    survives_corruption(server, ask)


def test_embeddings_are_the_same(server):
    def ask():
        answer = client_of(server).embeddings.create(model="embed", input=["a ship", "a harbour"])
        return json.dumps([item.embedding for item in answer.data])

    survives_corruption(server, ask, chip=1, delays=(0, 1, 2))
    assert server("requests", "--suspect")["requests"] == []
