"""Log probabilities, penalties and the other settings, against transformers."""

import json

import grpc
import numpy as np
import pytest
import torch
import transformers

from tests.clients.chat_models import client_of, post

PROMPT = [5, 80, 260, 5, 17, 99, 3]
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def reference(chat_sources):
    return transformers.AutoModelForCausalLM.from_pretrained(chat_sources["bare"]).eval()


@pytest.fixture
def generate(tiny, generated):
    """Generates over gRPC, and gives all the responses as one."""
    with grpc.insecure_channel(tiny.address) as channel:

        def call(**settings):
            request = generated.api.GenerateRequest(model="bare", ignore_eos=True, **settings)
            whole = generated.api.GenerateResponse()
            for response in generated.services.BerthStub(channel).Generate(request):
                response.text = whole.text + response.text
                whole.MergeFrom(response)
            return whole

        yield call


def logprobs_of(reference, tokens):
    with torch.no_grad():
        return reference(torch.tensor([tokens])).logits[0].log_softmax(-1).numpy()


def test_log_probabilities_are_those_of_transformers(generate, reference):
    answer = generate(
        tokens=PROMPT, max_tokens=5, temperature=3, top_logprobs=3, prompt_logprobs=True
    )
    tokens = PROMPT + list(answer.tokens)
    scores = [*answer.prompt_logprobs, *answer.logprobs]
    assert [score.token for score in scores] == tokens[1:]
    for score, row in zip(scores, logprobs_of(reference, tokens)[:-1], strict=True):
        assert score.logprob == pytest.approx(row[score.token], abs=1e-4)
        assert [other.token for other in score.likeliest] == list(np.argsort(-row)[:3])


@pytest.mark.parametrize("new_tokens", [0, 1])
def test_echo_scores_a_prompt_as_evaluation_harnesses_ask(tiny, reference, new_tokens):
    request = {"model": "bare", "echo": True, "max_tokens": new_tokens, "temperature": 0}
    expected = logprobs_of(reference, PROMPT)
    for _ in range(2):  # The second would find the prompt's KV in the cache.
        answer = client_of(tiny).completions.create(prompt=[PROMPT, [9]], logprobs=1, **request)
        scores = answer.choices[0].logprobs
        assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
        wanted = [*expected[range(6), PROMPT[1:]], *[expected[-1].max()] * new_tokens]
        assert scores.token_logprobs[1:] == pytest.approx(wanted, abs=1e-4)
        assert max(scores.top_logprobs[1].values()) == pytest.approx(expected[0].max(), abs=1e-4)
        assert len(answer.choices[1].logprobs.tokens) == 1 + new_tokens
        assert answer.usage.completion_tokens == 2 * new_tokens
    assert (
        client_of(tiny).completions.create(prompt="ship", **request).choices[0].text[:4] == "ship"
    )


def test_a_chat_gives_log_probabilities_whole_or_streamed(real):
    request = {"model": "chat", "messages": HELLO, "temperature": 0, "max_tokens": 5}
    request |= {"logprobs": True, "top_logprobs": 2}
    (choice,) = client_of(real).chat.completions.create(**request).choices
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
    assert all(entry.top_logprobs[0].logprob == entry.logprob < 0 for entry in entries)
    chunks = client_of(real).chat.completions.create(**request, stream=True)
    assert [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content] == entries


def test_penalties_and_bias_change_greedy_choices_as_their_definitions_say(generate, reference):
    tokens = list(PROMPT)
    repetition = transformers.RepetitionPenaltyLogitsProcessor(1.3)
    for _ in range(30):
        with torch.no_grad():
            logits = reference(torch.tensor([tokens])).logits[:, -1]
        logits[0, [5, 6]] += torch.tensor([6.0, 4.0])
        counts = np.bincount(np.array(tokens[len(PROMPT) :], int), minlength=logits.shape[1])
        scores = repetition(torch.tensor([tokens]), logits)[0].numpy()
        tokens.append(int(np.argmax(scores - 0.4 * counts - 0.7 * (counts > 0))))
    penalties = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.7}
    answer = generate(tokens=PROMPT, max_tokens=30, logit_bias={5: 6, 6: 4}, **penalties)
    assert list(answer.tokens) == tokens[len(PROMPT) :]
    assert 1 < list(answer.tokens).count(5) < 20


def test_every_protocol_has_the_same_settings(tiny, generate):
    settings = {"max_tokens": 30, "temperature": 1.5, "seed": 2**62 + 1, "min_p": 0.1}
    settings |= {"presence_penalty": 1, "frequency_penalty": -0.5, "repetition_penalty": 1.2}
    settings |= {"logit_bias": {70: 3}}

    def over_http(**changes):
        body = {"model": "bare", "prompt": PROMPT, "ignore_eos": True} | settings | changes
        return post(tiny, "/v1/completions", **body)["choices"][0]["text"]

    assert over_http() == generate(tokens=PROMPT, **settings).text
    for name in settings:
        assert over_http(**{name: None}) != over_http(), name
    assert over_http(seed=2**62) != over_http()
    assert over_http(seed=-1) != over_http(seed=-1)
    assert over_http(top_p=0) == over_http(min_p=1) == over_http(temperature=0)
    schema = {"enum": [[1, "two"]]}
    assert json.loads(generate(prompt="a", json_schema=json.dumps(schema)).text) == [1, "two"]


def test_n_gives_choices_that_differ_and_counts_the_prompt_once(tiny):
    request = {"model": "bare", "messages": HELLO, "max_tokens": 8, "temperature": 2}
    three = client_of(tiny).chat.completions.create(**request, n=3, seed=7)
    one = client_of(tiny).chat.completions.create(**request, seed=7)
    assert [(choice.index, choice.message.role) for choice in three.choices] == [
        (index, "assistant") for index in range(3)
    ]
    assert len({choice.message.content for choice in three.choices}) == 3
    assert three.choices[0] == one.choices[0]
    assert three.usage.prompt_tokens == one.usage.prompt_tokens


def test_a_stop_string_can_be_a_control_token(tiny):
    (token,) = post(tiny, "/tokenize", model="tagged", prompt="<|im_start|>")["tokens"]

    def run(stop):
        answer = client_of(tiny).completions.create(
            model="tagged", prompt="a", logit_bias={token: 100}, stop=stop
        )
        choice = answer.choices[0]
        return choice.text, choice.finish_reason, answer.usage.completion_tokens

    assert run("<|im_start|>") == ("", "stop", 1)
    assert run("<|im_start|>" * 2) == ("", "stop", 2)
    assert run("<|im_start|>user") == run("start") == ("", "length", 16)


@pytest.mark.parametrize("after_jobs", [3, 20], ids=["in the prompt", "in the answer"])
def test_all_of_it_replays_exactly_after_a_fault(tiny, after_jobs):
    schema = {"items": {"type": "string", "minLength": 9, "maxLength": 9}, "minItems": 4}
    body = {"model": "bare", "prompt": PROMPT, "seed": 1, "max_tokens": 40, "min_p": 0.01}
    body |= {"echo": True, "logprobs": 2, "frequency_penalty": 1, "repetition_penalty": 1.5}
    body |= {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}

    def state():
        return next(model for model in tiny("models")["models"] if model["name"] == "bare")

    expected = post(tiny, "/v1/completions", **body)["choices"]
    before = state()
    tiny("fault", before["chips"][0], "device-lost", "--after-jobs", after_jobs)
    assert post(tiny, "/v1/completions", **body)["choices"] == expected
    assert state()["generation"] > before["generation"]
