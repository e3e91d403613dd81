"""Freezes a release in a new folder beside this file. docs/development.md says how to run it.

python -m tests.release.freeze COMMIT, with that commit's `berth` first on PATH
"""

import json
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from tests.checkpoints import write_model, write_tokenizer
from tests.gguf_files import write_gguf
from tests.harness import berth, eventually
from tests.release import observe

SOURCES = {
    "include/berth": ["abi/berth_driver.h", "runtime/api/berth.h"],
    "proto": ["proto", "tools/cli/output.proto", "tests/conformance/report.proto"],
    "toy_driver": ["examples/toy_driver"],
}
VOCABULARY = 64
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
EXPERTS = SMALL | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def output_of(*command: Any) -> bytes:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout


def copy_sources(commit: str, release: Path) -> None:
    for folder, paths in SOURCES.items():
        (release / folder).mkdir(parents=True)
        for path in (
            output_of("git", "ls-tree", "-r", "--name-only", commit, *paths).decode().split()
        ):
            if Path(path).suffix in (".c", ".h", ".proto", ".py"):
                (release / folder / Path(path).name).write_bytes(
                    output_of("git", "show", f"{commit}:{path}")
                )


def gguf_of_every_type(work: Path) -> Path:
    """Has the types that only come from GGUF files. The K types need rows of 256."""
    sizes = SMALL | {"hidden_size": 256, "num_hidden_layers": 1, "deviation": 0.05}
    plain = write_gguf(write_model(work / "wide", "llama", **sizes), work / "plain.gguf")
    # The two matrices with shorter rows get Q5_0.
    types = {"attn_v": "q5_1", "ffn_gate": "q4_1", "ffn_up": "q4_1"}
    options = [word for name, kind in types.items() for word in ("--tensor-type", f"{name}={kind}")]
    options += ["--token-embedding-type", "q6_k", "--output-tensor-type", "q5_k"]
    llama = Path(output_of("tools/environment", "llama").decode().strip())
    output_of(llama / "bin/llama-quantize", *options, plain, work / "mixed.gguf", "Q4_K_S")
    return work / "mixed.gguf"


def compile_calbins(work: Path, calbins: Path) -> None:
    chat = write_tokenizer(write_model(work / "chat", "llama", **SMALL | {"vocab_size": 311}))
    tokenizer = tokenizers.Tokenizer.from_file(str(chat / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(chat / "tokenizer.json"))
    write_json(chat / "tokenizer_config.json", {"chat_template": CHATML})
    encoder = write_tokenizer(write_model(work / "bert", "bert", num_hidden_layers=1))
    sizes = {"n_embd": 32, "n_head": 2, "n_inner": 32, "n_layer": 2, "n_positions": 128}
    gpt2 = write_model(work / "gpt2", "gpt2", vocab_size=VOCABULARY, deviation=0.4, **sizes)
    # Each of two chips gets whole blocks of 32 weights.
    qwen2 = write_model(
        work / "qwen2", "qwen2", **SMALL | {"head_dim": 32, "intermediate_size": 64}
    )
    qwen3 = write_model(work / "qwen3", "qwen3", **SMALL)
    experts = write_model(work / "experts", "qwen3_moe", **EXPERTS)
    for name, source, options in [
        ("chat-q8", chat, "--weights q8"),
        ("gpt2-f16", gpt2, "--weights f16"),
        ("gguf-mixed", gguf_of_every_type(work), ""),
        ("tensor-q4", qwen2, "--weights q4 --chips 2 --parallel tensor"),
        ("pipeline-bf16", qwen3, "--weights bf16 --chips 2 --parallel pipeline"),
        ("expert-parallel-q8", experts, "--weights q8 --chips 2 --parallel expert"),
        ("experts-f32", experts, "--weights f32"),
        ("helper-f32", qwen3, "--weights f32 --assist"),
    ]:
        berth("compile", source, "-o", calbins / f"{name}.calbin", "--batch", 1, *options.split())
    berth("compile", encoder, "-o", calbins / "encoder-f32.calbin")


def record_decoder(calbin: Path) -> tuple[dict[str, Any], Any]:
    """Finds a prompt whose tokens are varied, and win by more than any host's rounding."""
    is_helped = calbin.stem.startswith("helper")
    options = ["--assist", "sim0-1"] if is_helped else []
    for seed in range(500):
        # A helper only takes part in a long prompt.
        prompt = random.Random(seed).choices(range(VOCABULARY), k=260 if is_helped else 20)
        tokens, logits = observe.run_decoder(calbin, prompt, options)
        best = np.sort(logits)
        if len(set(tokens)) > 2 and (best[:, -1] - best[:, -2] > 0.15 * logits.std()).all():
            return {
                "prompt": ",".join(map(str, prompt)),
                "options": options,
                "tokens": tokens,
            }, logits
    raise RuntimeError(f"no prompt gives {calbin} clear winners")


def record_answers(release: Path) -> None:
    answers, values = {}, {}
    for calbin in sorted((release / "calbins").iterdir()):
        if calbin.stem.startswith("encoder"):
            answers[calbin.stem] = {"text": "the ship is in the harbour"}
            values[calbin.stem] = observe.embed(calbin, answers[calbin.stem]["text"])
        else:
            answers[calbin.stem], values[calbin.stem] = record_decoder(calbin)
        answers[calbin.stem]["digest"] = berth("verify", calbin)["digest"]
    write_json(release / "calbins.json", answers)
    np.savez(release / "values.npz", **values)


def pack_toy_model(release: Path) -> None:
    model = release / "toy_model"
    output_of(sys.executable, release / "toy_driver/compile.py", model)
    berth("pack", model / "manifest.json", "-o", model / "toy.calbin")


def record_state(release: Path) -> None:
    root, calbins = observe.STATE_ROOT, release / "calbins"
    (root / "models").mkdir(parents=True)
    for name in ("experts-f32", "helper-f32"):
        shutil.copy(calbins / f"{name}.calbin", root / "models")
    credentials = [
        {"name": f"{owner}-admin", "role": "admin", "owner": owner, "token": token}
        for owner, token in observe.TOKENS.items()
    ]
    write_json(root / "access.json", {"credentials": credentials})
    (root / "access.json").chmod(0o600)
    with observe.serve_state(root) as server:
        for owner, chip, name in [("red", "sim0-0", "chat-q8"), ("blue", "sim0-1", "gpt2-f16")]:
            server(
                "vdevice", "create", owner, "--chips", chip, "--memory", "64MiB", "--owner", owner
            )
            # The owners' uploads have one name, and differ.
            observe.as_owner(server, owner, "upload", "ours", calbins / f"{name}.calbin")
            observe.as_owner(
                server, owner, "load", f"{owner}-model", "ours.calbin", "--kv-tokens", 128
            )
        server("upload", "shared", calbins / "gpt2-f16.calbin")
        server("load", "shared")
        server(
            "load", "experts", "experts-f32.calbin", "--chips", "sim1-0", "--expert-budget", "1MiB"
        )
        server("load", "helped", "helper-f32.calbin", "--chips", "sim1-0", "--assist", "sim1-1")
        server("generate", "experts", "--tokens", "1,2,3", "--max-tokens", 8)
        server("cordon", "sim0-1")
        server.process.terminate()
        eventually(lambda: server.process.poll() is not None)
    shutil.copytree(root, release / "node")
    # The release itself says what opening that folder must give.
    with observe.serve_state(root) as server:
        write_json(release / "node.json", observe.stored_facts(server))
    shutil.rmtree(root)


def main(commit: str) -> None:
    release = Path(__file__).parent.absolute() / commit[:7]
    (release / "calbins").mkdir(parents=True)
    copy_sources(commit, release)
    with tempfile.TemporaryDirectory() as work:
        compile_calbins(Path(work), release / "calbins")
    pack_toy_model(release)
    record_answers(release)
    record_state(release)
    names = observe.outputs(release / "calbins") | {"flags": observe.flags()}
    write_json(release / "names.json", {kind: sorted(found) for kind, found in names.items()})
    # A tiny calbin is mostly padding.
    with tarfile.open(release / "stored.tar.xz", "w:xz") as archive:
        for folder in ("calbins", "node", "toy_model"):
            archive.add(release / folder, folder)
            shutil.rmtree(release / folder)


if __name__ == "__main__":
    main(sys.argv[1])
