"""The rate of decoding under a JSON schema, as a ratio to the plain rate."""

import argparse
import time
from typing import Any

import openai

from tests.harness import SMOLLM, Server

TOKENS = 128
BOAT = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "length": {"type": "number", "minimum": 1, "maximum": 400},
        "history": {"type": "string"},
    },
    "required": ["name", "length", "history"],
}
SCHEMA = {"type": "array", "items": BOAT, "minItems": 50}


def rate(client: openai.OpenAI, **settings: Any) -> float:
    start = time.perf_counter()
    answer = client.chat.completions.create(
        model="m",
        messages=[{"role": "user", "content": "List famous ships in JSON."}],
        max_tokens=TOKENS,
        extra_body={"ignore_eos": True},
        **settings,
    )
    assert answer.usage is not None
    return int(answer.usage.completion_tokens) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=SMOLLM)
    with Server("--http", "127.0.0.1:0", "--load", f"m={parser.parse_args().model}") as server:
        client = openai.OpenAI(
            base_url=f"http://{server.started['http_address']}/v1", api_key="any"
        )
        form = {"type": "json_schema", "json_schema": {"name": "boats", "schema": SCHEMA}}
        rate(client, response_format=form)  # The first request sorts the vocabulary.
        pairs = [
            (rate(client, seed=seed), rate(client, seed=seed, response_format=form))
            for seed in range(5)
        ]
    plain, bound = (sorted(rates)[2] for rates in zip(*pairs, strict=True))
    print(
        f"Medians of 5: {plain:.0f} tokens/s plain, {bound:.0f} under a schema: {bound / plain:.0%}"
    )


if __name__ == "__main__":
    main()
