"""Times llama.cpp as `berth bench` times Berth, and prints the same JSON keys.

Usage: llama_cpp_peer.py GGUF THREADS PROMPT_TOKENS NEW_TOKENS FLASH_ATTENTION
"""

import json
import random
import sys
import time

import llama_cpp


def main() -> None:
    threads, prompt_tokens, new_tokens, flash_attention = map(int, sys.argv[2:])
    silent = llama_cpp.llama_log_callback(lambda level, text, context: None)
    llama_cpp.llama_log_set(silent, None)
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(
        sys.argv[1].encode(), llama_cpp.llama_model_default_params()
    )
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = prompt_tokens + new_tokens
    settings.n_threads = settings.n_threads_batch = threads
    settings.flash_attn_type = flash_attention
    context = llama_cpp.llama_init_from_model(model, settings)

    def rate(steps: int, tokens_per_step: int) -> float:
        """Unlike Berth's, this leaves out sampling."""
        tokens = (llama_cpp.llama_token * tokens_per_step)(
            *random.choices(range(40_000), k=tokens_per_step)
        )
        batch = llama_cpp.llama_batch_get_one(tokens, tokens_per_step)
        start = time.perf_counter()
        for _ in range(steps):
            if llama_cpp.llama_decode(context, batch) != 0:
                sys.exit("llama_decode failed")
            llama_cpp.llama_synchronize(context)
        return steps * tokens_per_step / (time.perf_counter() - start)

    for steps in (1, new_tokens):  # The first pass only warms up.
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        result = {
            "prefill_tokens_per_s": rate(1, prompt_tokens),
            "decode_tokens_per_s": rate(steps, 1),
            "device": llama_cpp.llama_print_system_info().decode(),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
