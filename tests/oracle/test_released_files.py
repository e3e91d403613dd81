"""Recent families in the forms that they are published in: FP8, MXFP4 and GGUF."""

import json
from functools import partial

import pytest
import safetensors.torch
import torch
import transformers

from tests.checkpoints import RECENT_FAMILIES, VOCABULARY, edit_json, write_model
from tests.harness import berth, compiled, refusal
from tests.llama_convert import convert
from tests.oracle.test_families import VARIANTS, YARN, error_of


def repacked(source, pack, renames=(), **config):
    """A copy in which `pack(name, tensor)` gives the tensors to store, and the values they mean.

    The source is left with those values.
    """
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    stored = {}
    for name, tensor in tensors.items():
        packed, tensors[name] = pack(name, tensor) or ({name: tensor}, tensor)
        stored |= packed
    assert stored.keys() != tensors.keys()
    safetensors.torch.save_file(tensors, source / "model.safetensors", {"format": "pt"})
    for old, new in renames:
        stored = {name.replace(old, new): tensor for name, tensor in stored.items()}
    folder = source.with_name(source.name + " packed")
    folder.mkdir()
    safetensors.torch.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    settings = json.loads((source / "config.json").read_text()) | config
    (folder / "config.json").write_text(json.dumps(settings))
    return folder


def as_fp8(tensor, block, scale_type):
    blocks = [-(-size // block) for size in tensor.shape]
    scales = (2.0 ** torch.randint(-9, -3, blocks)).to(scale_type)
    spread = scales.float().repeat_interleave(block, 0).repeat_interleave(block, 1)
    spread = spread[: tensor.shape[0], : tensor.shape[1]]
    packed = (tensor / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return packed, scales, packed.float() * spread


def random_mxfp4(*shape):
    """Blocks, scales, and what transformers decodes them to, which is transposed."""
    blocks = torch.randint(256, (*shape[:-1], shape[-1] // 32, 16), dtype=torch.uint8)
    scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
    decode = transformers.integrations.mxfp4.convert_moe_packed_tensors
    return blocks, scales, decode(blocks, scales, dtype=torch.float32).contiguous()


def released_deepseek_v3(source):
    def pack(name, tensor):
        if "_proj" in name and tensor.dim() == 2:
            packed, scales, values = as_fp8(tensor, 16, torch.float32)
            return {name: packed, name + "_scale_inv": scales}, values
        return None

    write_model(source, "deepseek_v3", scoring_func="sigmoid")
    settings = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [16, 16]}
    return repacked(source, pack, quantization_config=settings)


def released_gpt_oss(source):
    def pack(name, tensor):
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            blocks, scales, values = random_mxfp4(*tensor.transpose(1, 2).shape)
            return {name + "_blocks": blocks, name + "_scales": scales}, values
        return None

    write_model(source, "gpt_oss", hidden_size=64, intermediate_size=96)
    return repacked(source, pack, quantization_config={"quant_method": "mxfp4"})


def released_deepseek_v4(source, fp8=True):
    def pack(name, tensor):
        stem = name.removesuffix("weight")
        if ".experts." in name:
            blocks, scales, values = random_mxfp4(1, *tensor.shape)
            pairs = blocks[0].flatten(1).view(torch.int8)
            stored = {name: pairs, stem + "scale": scales[0].view(torch.float8_e8m0fnu)}
            return stored, values[0].T.contiguous()
        if fp8 and any(part in name for part in (".wq_", ".wo_", "shared_experts")):
            packed, scales, values = as_fp8(tensor, 128, torch.float8_e8m0fnu)
            return {name: packed, stem + "scale": scales}, values
        return None

    rates = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
    write_model(
        source, "deepseek_v4", hidden_size=64, moe_intermediate_size=32, compress_rates=rates
    )
    settings = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    older = {"num_hash_layers": 1, "compress_ratios": [128, 4, 0]}
    # transformers does not restore these of the published names.
    renames = [
        ("model.", ""),
        ("_tokens", ""),
        ("hc_head.hc", "hc_head"),
        ("attn.norm", "attn.kv_norm"),
    ]
    packed = repacked(
        source, pack, renames, quantization_config=settings, expert_dtype="fp4", **older
    )
    newer = ("layer_types", "mlp_layer_types", "compress_rates", "rope_parameters")
    edit_json(packed / "config.json", **dict.fromkeys(newer))
    return packed


RELEASED = {
    "deepseek_v3": released_deepseek_v3,
    "deepseek_v4": released_deepseek_v4,
    "deepseek_v4 without fp8": partial(released_deepseek_v4, fp8=False),
    "gpt_oss": released_gpt_oss,
}
AS_GGUF = [
    *(name for name in RECENT_FAMILIES if name not in (*RELEASED, "mistral")),
    "mistral without a window",  # The converter leaves it out.
    "deepseek_v3 yarn",
    "gemma3 scaled, capped",
    "gemma4 experts, keys as values",
    "granite",
    "phi3 long, with a window",
]
# GGUF has no keys for these, so llama.cpp takes what the published models have.
IMPLIED = {
    "gemma3_text": {"query_pre_attn_scalar": 22, "layer_types": None, "num_hidden_layers": 6},
    "smollm3": {"no_rope_layer_interval": 4, "num_hidden_layers": 4},
    "qwen3_5_text": {"layer_types": None, "num_hidden_layers": 4},
    "qwen3_5_moe_text": {"layer_types": None, "num_hidden_layers": 4},
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each name has a folder that transformers reads, and a GGUF file of that name beside it."""
    root = tmp_path_factory.mktemp("released")
    files = {write(root / name): root / f"{name}.gguf" for name, write in RELEASED.items()}
    others = {
        "granite": ("granite", {}),
        "deepseek_v3 yarn": (
            "deepseek_v3",
            {
                "scoring_func": "sigmoid",
                "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
            },
        ),
    }
    for name in AS_GGUF:
        family, settings = (VARIANTS | others)[name]
        folder = write_model(root / name, family, **(settings | IMPLIED.get(family, {})))
        # The converter counts Gemma's tokens.
        words = {"model": {"vocab": [0] * VOCABULARY}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(words))
        files[folder] = root / f"{name}.gguf"
    convert(files)
    return root


@pytest.mark.parametrize("name", RELEASED)
def test_fp8_and_mxfp4_weights_are_read_exactly(name, sources, tmp_path):
    packed = sources / f"{name} packed"
    assert error_of(packed, tmp_path, "--weights=f32", reference=sources / name) < 1e-4
    berth("verify", compiled(packed, tmp_path), "--run")


# The converter rounds DeepSeek V4's FP8 to Q8_0.
@pytest.mark.parametrize("name", [name for name in (*RELEASED, *AS_GGUF) if name != "deepseek_v4"])
def test_the_gguf_file_of_llama_cpps_converter_matches_transformers(name, sources, tmp_path):
    options = ("--weights=f32", "--context=400")
    assert error_of(sources / f"{name}.gguf", tmp_path, *options, reference=sources / name) < 1e-4


@pytest.mark.parametrize("source", ["gpt_oss packed", "gpt_oss.gguf"])
def test_mxfp4_experts_stay_small(source, sources, tmp_path):
    calbin = compiled(sources / source, tmp_path)
    program = berth("inspect", calbin, "--disassemble")["programs"][0]
    experts = [line for line in program["disassembly"] if "expert_matmul" in line]
    assert experts and all(":q5_0[" in line for line in experts)


def test_fp8_scales_that_do_not_fit_their_blocks_are_refused(tmp_path):
    packed = released_deepseek_v3(tmp_path / "model")
    settings = {"quant_method": "fp8", "weight_block_size": [8, 8]}
    edit_json(packed / "config.json", quantization_config=settings)
    assert "F8_E4M3" in refusal("compile", packed, "-o", tmp_path / "wrong.calbin")
