"""`berth compile` and the other commands that need no server."""

import json
import re
import shutil

import pytest
import safetensors.torch

from tests.checkpoints import edit_json, write_model
from tests.harness import berth, compiled, invoke, refusal


def with_last_tensor_moved(data, distance):
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    last = max(header.values(), key=lambda entry: entry.get("data_offsets", []))
    last["data_offsets"] = [offset + distance for offset in last["data_offsets"]]
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, '"model_type" is "mamba", which Berth does not implement'),
        ({"hidden_act": "relu2"}, '"hidden_act" is "relu2"'),
        ({"quantization_config": {"quant_method": "awq"}}, '"quantization_config.quant_method"'),
        ({"use_sliding_window": True}, '"use_sliding_window"'),
        ({"layer_types": ["full_attention", "sliding_attention"]}, '"layer_types.1"'),
        ({"model_type": "granitemoehybrid"}, '"layer_types" is missing'),
        ({"model_type": "granitemoehybrid", "layer_types": ["attention"]}, '"num_local_experts"'),
        ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, '"rope_scaling.type" is "dynamic"'),
        ({"rope_parameters": {"alpha": 2}}, '"rope_parameters.alpha"'),
        ({"configuration_files": ["config.4.0.0.json"]}, '"configuration_files"'),
        ({"num_key_value_heads": 4}, "does not divide"),
        ({"hidden_size": "big"}, '"hidden_size" is "big", and must be a whole number'),
        (
            {"intermediate_size": 108},
            "shape [107, 54], and the model's settings call for [108, 54]",
        ),
        ({"num_hidden_layers": 4}, 'no tensor "layers.3.'),
        ({"num_hidden_layers": 2}, 'has the tensor "model.layers.2.'),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(change, message, source):
    edit_json(source / "config.json", **change)
    assert message in refusal("compile", source, "-o", source / "out.calbin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:100], "is truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"\xff" * 8 + data[8:], "not a safetensors file"),
        (lambda data: data[:90_000] + data[50_000:], "40000 bytes more than its header"),
        (lambda data: with_last_tensor_moved(data, 4) + bytes(4), "belong to none"),
        (lambda data: with_last_tensor_moved(data, -4)[:-4], "overlaps another"),
    ],
)
def test_damaged_weights_are_named(damage, message, source):
    path = source / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    error = refusal("compile", source, "-o", source / "out.calbin")
    assert message in error and str(path) in error
    with pytest.raises(safetensors.SafetensorError):
        safetensors.torch.load_file(path)


def test_the_config_may_name_the_file_of_weights(root, source, tmp_path):
    (source / "model.safetensors").rename(source / "tuned.safetensors")
    write_model(source, "llama", deviation=0.3)
    edit_json(source / "config.json", transformers_weights="tuned.safetensors")
    assert compiled(source, tmp_path).read_bytes() == (root / "tiny.calbin").read_bytes()


def test_a_missing_shard_is_named_and_an_index_cannot_leave_its_folder(tmp_path):
    source = write_model(tmp_path / "model", "llama", shard_size="100KB")
    shard = sorted(source.glob("model-*"))[1]
    shard.unlink()
    assert f"has no {shard.name}" in refusal("compile", source, "-o", tmp_path / "out")
    edit_json(source / "model.safetensors.index.json", weight_map={"x": "../other.safetensors"})
    assert "not a plain file name" in refusal("compile", source, "-o", tmp_path / "out")


def test_a_compile_that_fails_late_keeps_the_old_file_and_leaves_no_other(root, source):
    before = (root / "tiny.calbin").read_bytes()
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    tensors["lm_head.weight"][-1, -1] = float("nan")
    safetensors.torch.save_file(tensors, source / "model.safetensors")
    assert '"lm_head.weight" holds a NaN' in refusal("compile", source, "-o", root / "tiny.calbin")
    assert (root / "tiny.calbin").read_bytes() == before
    assert sorted(path.name for path in root.iterdir()) == ["source", "tiny.calbin"]


def test_the_same_model_gives_the_same_file_from_anywhere(root, source, tmp_path):
    moved = shutil.copytree(source, tmp_path / "another name")
    config = moved / "config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    assert compiled(moved, tmp_path).read_bytes() == (root / "tiny.calbin").read_bytes()


def test_the_compilers_memory_does_not_grow_with_the_model(tmp_path):
    sizes = {"hidden_size": 576, "intermediate_size": 4096, "num_hidden_layers": 8}
    source = write_model(tmp_path / "model", "llama", **sizes)
    assert (source / "model.safetensors").stat().st_size > 240 << 20
    command = f"ulimit -d {64 << 10} && berth compile {source} -o {tmp_path}/out --weights f32"
    result = invoke("-c", command, program="bash")
    assert result.returncode == 0, result.stderr


def test_run_compiles_a_source_once_and_again_when_it_changes(source, tmp_path):
    def run():
        answer = berth("run", source, "--prompt", "the", env={"XDG_CACHE_HOME": str(tmp_path)})
        return answer, {path: path.stat().st_ino for path in tmp_path.glob("berth/calbins/*")}

    first = run()
    assert run() == first and len(first[1]) == 1
    edit_json(source / "config.json", hidden_act="relu")
    assert run()[0] != first[0]


def test_inspect_shows_programs_reservations_and_commands(source, tmp_path):
    calbin = compiled(source, tmp_path, "--batch", "2,1", "--context", 50, "--chips", 2)
    report = berth("inspect", calbin, "--disassemble")
    names = [program["name"] for program in report["programs"]]
    assert names == ["decode_b1", "decode_b2", "prefill_16", "prefill_64"]
    # Keys and values of 3 layers: 64 tokens of 1 and 2 heads of 6 halves.
    assert [chip["kv_page_bytes"] for chip in report["chips"]] == [4608, 9216]
    assert re.search(r"all_reduce_norm .*part=workspace\+\d+:f32\[1,54\]", json.dumps(report))
    assert berth("verify", calbin)["digest"] == report["digest"]


def test_bench_reports_what_scripts_rely_on(root):
    report = berth("bench", root / "tiny.calbin", "--prompt-tokens", 70, "--sequences", 3)
    for key in ("prefill_tokens_per_s", "decode_tokens_per_s", "load_ms", "peak_memory_bytes"):
        assert report[key] > 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["launch"],
        ["compile", "source"],
        ["compile", "source", "-o", "out", "--weights", "q3"],
        ["run", "file"],
        ["run", "file", "--prompt", "a", "--tokens", "1"],
        ["run", "file", "--tokens", "1,two"],
        ["serve", "--load", "nameless"],
    ],
)
def test_wrong_usage_has_status_2(arguments):
    assert "--help" in refusal(*arguments, status=2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_has_saved_give_the_same_results(encoding, root, source, tmp_path):
    for path in source.glob("*.json"):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    digest = berth("compile", source, "-o", tmp_path / "again.calbin")["digest"]
    assert digest == berth("verify", root / "tiny.calbin")["digest"]

    prompt = tmp_path / "prompt.txt"
    prompt.write_text("the sea\nis café", encoding=encoding, newline="\r\n")
    run = ("run", root / "tiny.calbin", "--max-tokens", 4)
    assert berth(*run, "--prompt-file", prompt) == berth(*run, "--prompt", "the sea\nis café")
    prompt.write_text("café", encoding="cp1252")
    message = refusal(*run, "--prompt-file", prompt)
    assert str(prompt) in message and "UTF-8" in message
