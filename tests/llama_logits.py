"""Saves llama.cpp's logits after each token. It needs a Python that has llama-cpp-python.

Usage: llama_logits.py GGUF OUTPUT.npy VOCABULARY_SIZE PROMPT_LENGTH TOKEN...

The prompt is one batch, and each further token is decoded alone, as in a generation.
"""

import sys

import llama_cpp
import numpy as np


def main() -> None:
    vocabulary, prompt_length, *tokens = map(int, sys.argv[3:])
    silent = llama_cpp.llama_log_callback(lambda level, text, context: None)
    llama_cpp.llama_log_set(silent, None)
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(
        sys.argv[1].encode(), llama_cpp.llama_model_default_params()
    )
    settings = llama_cpp.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = 1
    context = llama_cpp.llama_init_from_model(model, settings)
    rows = []
    for step in [tokens[:prompt_length], *([token] for token in tokens[prompt_length:])]:
        batch = (llama_cpp.llama_token * len(step))(*step)
        if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(batch, len(step))) != 0:
            sys.exit("llama_decode failed")
        logits = llama_cpp.llama_get_logits_ith(context, -1)
        rows.append(np.ctypeslib.as_array(logits, (vocabulary,)).copy())
    np.save(sys.argv[2], np.stack(rows))


if __name__ == "__main__":
    main()
