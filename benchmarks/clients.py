"""Checks LangChain, instructor and lm-eval, with their default settings, against real models.

The tests' environment lacks these packages, so add them in one of your own. With `berth` on PATH:

    $(tools/environment oracle)/bin/python -m venv --system-site-packages /tmp/clients
    /tmp/clients/bin/pip install langchain-openai instructor 'lm-eval[api]'
    export HF_HUB_DISABLE_TELEMETRY=1 HF_DATASETS_OFFLINE=1 LANGSMITH_TRACING=false
    /tmp/clients/bin/python -m benchmarks.clients
"""

import argparse
import tempfile
from importlib.metadata import version

import datasets
import instructor
import lm_eval
import openai
import pydantic
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from lm_eval.tasks import TaskManager

from tests.harness import SMOLLM, Server, compiled

GRANITE = "ibm-granite/granite-4.0-350m"
STORY = "Extract the boat: the boat is named Fram, and it has 3 masts."
Boat = pydantic.create_model("Boat", name=(str, ...), masts=(int, ...))
FRAM = Boat(name="Fram", masts=3)
# Each question's first choice is the right one.
QUESTIONS = {
    "What holds a ship in place?": ["an anchor", "a sail", "the cook"],
    "What is the capital of Norway?": ["Oslo", "Tromsø", "Bergen"],
    "What mainly causes the tides?": ["the Moon", "whales", "the wind from the north"],
    "Which side of a ship is port?": ["the left", "the right", "the back"],
    "How many metres are in a nautical mile?": ["1,852", "1,000", "1,609"],
    "What is the front of a ship called?": ["the bow", "the stern", "the keel"],
    "What is 17 times 3?": ["51", "41", "54"],
    "Which instrument measures air pressure?": ["a barometer", "a compass", "a sextant"],
}


def get_tide(port: str) -> str:
    """Gives the time of the next high tide in a port."""
    return f"The next high tide in {port} is at 14:37."


def check_langchain(url: str) -> None:
    model = ChatOpenAI(model="tools", base_url=url, api_key="any")
    tide = tool(get_tide)
    caller = model.bind_tools([tide])
    question = HumanMessage("When is the next high tide in Bergen?")
    answer = caller.invoke([question])
    first, *others = caller.stream([question])
    for message in (answer, sum(others, first)):
        assert [call["args"] for call in message.tool_calls] == [{"port": "Bergen"}], message
    final = caller.invoke([question, answer, tide.invoke(answer.tool_calls[0])])
    assert ":37" in final.content, final
    for options in ({}, {"method": "function_calling"}):
        boat = model.with_structured_output(Boat, **options).invoke(STORY)
        assert boat == FRAM, boat


def check_instructor(url: str) -> None:
    client = instructor.from_openai(openai.OpenAI(base_url=url, api_key="any"))
    request = {"model": "tools", "messages": [{"role": "user", "content": STORY}]}
    whole = client.chat.completions.create(response_model=Boat, **request)
    *_, streamed = client.chat.completions.create_partial(response_model=Boat, **request)
    assert whole.model_dump() == streamed.model_dump() == FRAM.model_dump(), (whole, streamed)


def evaluate(backend: str, **settings: str) -> tuple[dict[str, float], list[float]]:
    """The scores on QUESTIONS, and the log-likelihood of each choice."""
    rows = [{"question": question, "choices": choices} for question, choices in QUESTIONS.items()]
    task = {
        "task": "harbour",
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
    }
    report = lm_eval.simple_evaluate(
        backend, settings, tasks=[task], task_manager=TaskManager(include_defaults=False)
    )
    scores = {name: report["results"]["harbour"][f"{name},none"] for name in ("acc", "acc_norm")}
    samples = report["samples"]["harbour"]
    return scores, [value for sample in samples for value, _ in sample["filtered_resps"]]


def check_lm_eval(url: str) -> None:
    # lm-eval loads the tokenizer that has the model's name, unless it is given another.
    scores, ours = evaluate(
        "local-completions", model="scored", tokenizer=SMOLLM, base_url=f"{url}/completions"
    )
    expected, theirs = evaluate("hf", pretrained=SMOLLM, dtype="float32", device="cpu")
    error = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(
        f"Berth {scores}, transformers {expected}; {len(ours)} log-likelihoods within {error:.1e}"
    )
    assert scores == expected and error < 1e-3


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scored = compiled(SMOLLM, folder, "--weights", "f32")
        loads = ["--load", f"tools={GRANITE}", "--load", f"scored={scored}"]
        with Server("--http", "127.0.0.1:0", *loads) as server:
            url = f"http://{server.started['http_address']}/v1"
            check_langchain(url)
            check_instructor(url)
            check_lm_eval(url)
    for package in ("langchain-openai", "instructor", "lm-eval", "openai", "transformers"):
        print(package, version(package))


if __name__ == "__main__":
    main()
