"""Times llama.cpp as `berth bench` times Berth, and prints the same JSON keys.

Usage: llama_cpp_peer.py GGUF THREADS PROMPT_TOKENS NEW_TOKENS SEQUENCES FLASH_ATTENTION

With no new tokens, it times the load and the prompt together, and does not repack the weights.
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
    started = time.perf_counter()
    loading = llama_cpp.llama_model_default_params()
    loading.use_extra_bufts = new_tokens > 0
    model = llama_cpp.llama_model_load_from_file(sys.argv[1].encode(), loading)
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = (prompt_tokens + new_tokens) * sequences
    settings.n_batch = settings.n_ctx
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

    device = llama_cpp.llama_print_system_info().decode()
    if new_tokens == 0:
        seconds_for(1, range(prompt_tokens))
        print(json.dumps({"seconds": time.perf_counter() - started, "device": device}))
        return
    # The first pass only warms up.
    for length, steps in [(min(prompt_tokens, 128), 1), (prompt_tokens, new_tokens)]:
        llama_cpp.llama_memory_clear(memory, False)
        prefill = seconds_for(1, range(length))
        # Each sequence has KV of its own, so decode costs what distinct prompts would.
        for lane in range(1, sequences):
            llama_cpp.llama_memory_seq_cp(memory, 0, lane, -1, -1)
        times = [seconds_for(sequences, range(at, at + 1)) for at in range(length, length + steps)]
    # The first step makes those copies.
    timed = times[1:] if sequences > 1 else times
    result = {
        "prefill_tokens_per_s": prompt_tokens / prefill,
        "decode_tokens_per_s": sequences * len(timed) / sum(timed),
        "device": device,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
