"""The OpenAI-style API, through the unmodified openai package."""

import http.client
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import transformers
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.clients.chat_models import client_of
from tests.harness import SMOLLM, Server, eventually, refusal

HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {
    "model": "tiny",
    "prompt": "the",
    "max_tokens": 10**6,
    "extra_body": {"ignore_eos": True},
}


@pytest.fixture
def client(real):
    return client_of(real)


@pytest.fixture
def slow(root):
    """A server whose tokens take so long that a request can be caught in the middle."""
    options = (
        "--driver",
        "sim:pace=2000",
        "--max-requests",
        1,
        "--load",
        f"tiny={root}/tiny.calbin",
    )
    with Server("--http", "127.0.0.1:0", *options) as server:
        yield server


def send(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(server.started["http_address"])
    headers = {"Content-Type": "application/json"} | headers
    connection.request(method, path, body, headers)
    return connection


def test_a_streamed_conversation_has_the_prompts_of_transformers(real, client):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    messages = []
    cached = []
    for question in ["What is the capital of France?", "Which river is it on? 🌊", "Say goodbye."]:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        settings = {"temperature": 0, "max_tokens": 30, "stream_options": {"include_usage": True}}
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(
            model="chat", messages=messages, stream=True, **settings
        ):
            state.handle_chunk(chunk)
        final = state.current_completion_snapshot
        (choice,) = final.choices
        expected = real(
            "generate", "chat", "--tokens", ",".join(map(str, prompt)), "--max-tokens", 30
        )
        assert (choice.message.role, choice.message.content) == ("assistant", expected["text"])
        assert choice.finish_reason == expected["finish_reason"]
        assert final.usage.prompt_tokens == len(prompt)
        assert final.usage.completion_tokens == len(expected["tokens"])
        cached.append(final.usage.prompt_tokens_details.cached_tokens)
        messages.append({"role": "assistant", "content": choice.message.content})
    assert "Paris" in messages[1]["content"]
    assert cached[-1] >= 64


def test_a_reply_can_be_sent_back_as_it_came(client):
    parts = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *HELLO]
    neutral = {"n": 1, "presence_penalty": 0, "tools": [], "logprobs": False, "user": "someone"}
    neutral |= {"service_tier": "auto", "top_p": 0}
    first = client.chat.completions.create(
        model="chat", messages=parts, max_completion_tokens=4, **neutral
    )
    history = [*parts, first.choices[0].message.model_dump(), *HELLO]
    second = client.chat.completions.create(model="chat", messages=history, max_tokens=1)
    assert second.usage.prompt_tokens > first.usage.total_tokens


def test_completions_sample_as_the_command_does_whole_or_streamed(real, client):
    prompts = ["The harbour is", "One, two, three,"]
    flags = ("--temperature", 1, "--top-p", 0.9, "--seed", 5, "--max-tokens", 16, "--stop", ".")
    expected = [real("generate", "chat", "--prompt", prompt, *flags)["text"] for prompt in prompts]
    request = {"model": "chat", "prompt": prompts, "top_p": 0.9, "seed": 5, "stop": "."}
    assert [choice.text for choice in client.completions.create(**request).choices] == expected
    streamed = ["", ""]
    for chunk in client.completions.create(**request, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == expected
    assert client.completions.create(model="chat", prompt=[5, 6, 7]).usage.prompt_tokens == 3


@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_embeddings_match_sentence_transformers(client, encoder, encoding):
    texts = [f"{count} ships " * (1 + count % 7) for count in range(70)]
    answer = client.embeddings.create(model="minilm", input=texts, encoding_format=encoding)
    np.testing.assert_allclose(
        [row.embedding for row in answer.data], encoder.encode(texts), atol=1e-5
    )
    assert answer.usage.prompt_tokens == sum(map(len, encoder.tokenizer(texts)["input_ids"]))


def test_dimensions_must_be_the_models_own(client):
    request = {"model": "minilm", "input": "a"}
    assert len(client.embeddings.create(**request, dimensions=384).data[0].embedding) == 384
    with pytest.raises(openai.BadRequestError, match="this model gives 384"):
        client.embeddings.create(**request, dimensions=128)


def test_models(client):
    assert {"chat", "minilm"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("chat").id == "chat"
    with pytest.raises(openai.NotFoundError) as caught:
        client.chat.completions.create(model="gpt-4", messages=HELLO, stream=True)
    assert caught.value.code == "model_not_found"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("functions", [{"name": "f"}]),
        ("tools", [{"type": "custom", "custom": {"name": "f"}}]),
        ("best_of", 2),
        ("service_tier", "flex"),
        ("response_format", {"type": "grammar"}),
        ("no_such_thing", 1),
        ("messages", [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]),
        ("messages", [{"role": "function", "content": "4", "name": "f"}]),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(client, name, value):
    with pytest.raises(openai.BadRequestError, match=name) as caught:
        client.chat.completions.create(model="chat", messages=HELLO, extra_body={name: value})
    assert (caught.value.param, caught.value.code) == (name, "unsupported_parameter")


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("chat/completions", "{", 400, "not valid JSON"),
        ("chat/completions", "[" * 10_000, 400, "nests"),
        ("chat/completions", b'{"model": "\xff"}', 400, "UTF-8"),
        ("chat/completions", '{"model": "chat"}', 400, "messages"),
        ("completions", '{"model": "chat", "prompt": "a", "temperature": -1}', 400, "temperature"),
        ("completions", '{"model": "chat", "prompt": [99999999]}', 400, "vocabulary"),
        (
            "completions",
            json.dumps({"model": "chat", "prompt": [1] * 9000}),
            400,
            "context_length_ex",
        ),
        ("completions", json.dumps({"model": "chat", "prompt": ["a"] * 33}), 400, "32 prompts"),
        ("completions", '{"model": "chat", "prompt": ["a", "b"], "n": 17}', 400, "is 34"),
        ("completions", '{"model": "chat", "prompt": "a", "logit_bias": {"x": 1}}', 400, "key"),
        ("completions", '{"model": "chat", "prompt": "a", "logprobs": 21}', 400, "0 to 20"),
        ("completions", '{"model": "minilm", "prompt": "a"}', 400, "does not generate"),
        ("completions", " " * (4 * 2**20 + 1), 413, "4.0 MiB"),
        ("embeddings", '{"model": "minilm", "input": []}', 400, "1 to 2048"),
        (
            "embeddings",
            '{"model": "minilm", "input": [[1, 2]]}',
            400,
            "check_embedding_ctx_length=False",
        ),
        ("embeddings", json.dumps({"model": "minilm", "input": ["a", "b " * 300]}), 400, "item 1"),
        ("responses", "{}", 404, "no route"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_get_that_apis_errors(real, path, body, status, words):
    response = send(real, "POST", f"/v1/{path}", body).getresponse()
    error = json.load(response)["error"]
    assert (response.status, set(error)) == (status, {"message", "type", "param", "code"})
    assert words in f"{error['message']} {error['code']}"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000"}, 200),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_a_web_page_cannot_drive_it(real, headers, status):
    body = '{"model": "minilm", "input": "a"}'
    response = send(real, "POST", "/v1/embeddings", body, **headers).getresponse()
    assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (status, None)


def test_many_clients_at_once_get_their_own_answers(client):
    def ask(count):
        answer = client.completions.create(
            model="chat", prompt=f"{count},", temperature=0, max_tokens=4
        )
        return answer.choices[0].text

    with ThreadPoolExecutor(48) as pool:
        assert list(pool.map(ask, range(48)))[::8] == [ask(count) for count in range(0, 48, 8)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gives_429_until_a_dropped_connection_frees_it(slow, stream):
    body = {
        "model": "tiny",
        "prompt": "the",
        "max_tokens": 10**6,
        "ignore_eos": True,
        "stream": stream,
    }
    connection = send(slow, "POST", "/v1/completions", json.dumps(body))
    eventually(lambda: slow("models")["models"][0]["running_requests"])
    with pytest.raises(openai.RateLimitError) as caught:
        client_of(slow).completions.create(**ENDLESS, stream=True)
    assert caught.value.response.headers["Retry-After"] == "1"
    connection.close()
    eventually(lambda: not slow("models")["models"][0]["running_requests"])
    (model,) = slow("models")["models"]
    assert model["decoded_tokens"] < model["context_length"] / 2


def test_a_shutdown_gives_503_and_lets_a_stream_end(slow):
    client = client_of(slow)
    stream = client.completions.create(**ENDLESS | {"max_tokens": 25}, stream=True)
    slow.process.send_signal(signal.SIGTERM)
    eventually(lambda: send(slow, "GET", "/health").getresponse().status == 503)
    with pytest.raises(openai.InternalServerError, match="503"):
        client.completions.create(**ENDLESS)
    assert list(stream)[-1].choices[0].finish_reason == "length"
    assert slow.process.wait() == 0


def test_a_port_is_not_shared_with_a_second_server(real, tmp_path):
    options = ("--listen", "127.0.0.1:0", "--http", real.started["http_address"])
    assert "in use" in refusal("serve", *options)
