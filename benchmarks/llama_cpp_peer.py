"""Times llama.cpp as `berth bench` times Berth, and prints the same JSON keys.

Usage: llama_cpp_peer.py GGUF THREADS PROMPT_TOKENS NEW_TOKENS SEQUENCES FLASH_ATTENTION
"""

import json
import random
import sys
import time

import llama_cpp


def main() -> None:
    threads, prompt_tokens, new_tokens, sequences, flash_attention = map(int, sys.argv[2:])
    silent = llama_cpp.llama_log_callback(lambda level, text, context: None)
    llama_cpp.llama_log_set(silent, None)
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(
        sys.argv[1].encode(), llama_cpp.llama_model_default_params()
    )
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = (prompt_tokens + new_tokens) * sequences
    settings.n_seq_max = sequences
    settings.n_threads = settings.n_threads_batch = threads
    settings.flash_attn_type = flash_attention
    context = llama_cpp.llama_init_from_model(model, settings)
    memory = llama_cpp.llama_get_memory(context)
    batch = llama_cpp.llama_batch_init(max(prompt_tokens, sequences), 0, 1)

    def seconds_for(lanes: int, positions: range) -> float:
        """Unlike Berth's, this leaves out sampling."""
        rows = [(lane, position) for lane in range(lanes) for position in positions]
        batch.n_tokens = len(rows)
        for row, (lane, position) in enumerate(rows):
            batch.token[row], batch.pos[row] = random.randrange(40_000), position
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, lane
            batch.logits[row] = position == positions[-1]
        start = time.perf_counter()
        if llama_cpp.llama_decode(context, batch) != 0:
            sys.exit("llama_decode failed")
        llama_cpp.llama_synchronize(context)
        return time.perf_counter() - start

    for steps in (1, new_tokens):  # The first pass only warms up.
        llama_cpp.llama_memory_clear(memory, False)
        prefill = seconds_for(1, range(prompt_tokens))
        # Each sequence has KV of its own, so decode costs what distinct prompts would.
        for lane in range(1, sequences):
            llama_cpp.llama_memory_seq_cp(memory, 0, lane, -1, -1)
        times = [
            seconds_for(sequences, range(at, at + 1))
            for at in range(prompt_tokens, prompt_tokens + steps)
        ]
    # The first step makes those copies.
    timed = times[1:] if sequences > 1 else times
    result = {
        "prefill_tokens_per_s": prompt_tokens / prefill,
        "decode_tokens_per_s": sequences * len(timed) / sum(timed),
        "device": llama_cpp.llama_print_system_info().decode(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
