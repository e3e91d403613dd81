"""Loads embed.calbin onto a chip, embeds texts, and streams from chat, through tritonclient.

python triton.py ADDRESS
"""

import json
import sys

import numpy as np
import tritonclient.grpc as triton


def text_input(*texts: str) -> list[triton.InferInput]:
    tensor = triton.InferInput("text_input", [len(texts)], "BYTES")
    return [tensor.set_data_from_numpy(np.array(texts, dtype=object))]


def show(result: triton.InferResult, error: Exception | None) -> None:
    print(error or result.as_numpy("text_output")[0].decode(), end="", flush=True)


def main() -> None:
    client = triton.InferenceServerClient(sys.argv[1])
    config = {"parameters": {"chips": {"string_value": "sim0-1"}}}
    client.load_model("embed", config=json.dumps(config))
    texts = text_input("The ship is in the harbour.", "A boat lies in port.")
    first, second = client.infer("embed", texts).as_numpy("embedding")
    print(f"similarity {first @ second:.2f}")
    client.unload_model("embed")

    client.start_stream(show)
    question = text_input("What is the capital of France?")
    client.async_stream_infer("chat", question, parameters={"chat": True, "max_tokens": 20})
    client.stop_stream()
    print()


if __name__ == "__main__":
    main()
