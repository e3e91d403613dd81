"""Prints a JSON list of whether, in each file, a token ends a generation in llama.cpp.

Usage: llama_stop_tokens.py TOKEN GGUF...

It needs a Python that has llama-cpp-python.
"""

import json
import sys

import llama_cpp


def stops(path: str, token: int) -> bool:
    settings = llama_cpp.llama_model_default_params()
    settings.vocab_only = True
    model = llama_cpp.llama_model_load_from_file(path.encode(), settings)
    return bool(llama_cpp.llama_vocab_is_eog(llama_cpp.llama_model_get_vocab(model), token))


if __name__ == "__main__":
    print(json.dumps([stops(path, int(sys.argv[1])) for path in sys.argv[2:]]))
