"""The tiny models that the conformance suite is installed with."""

_LLAMA = {
    "hidden_size": 72,
    "intermediate_size": 101,
    "max_position_embeddings": 128,
    "num_attention_heads": 6,
    "num_hidden_layers": 2,
    "num_key_value_heads": 3,
    "vocab_size": 131,
}

_CONFIGS = {
    "bert": _LLAMA,
    "gpt2": {"n_embd": 72, "n_head": 3, "n_layer": 2, "n_positions": 128, "vocab_size": 131},
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 64},
    "qwen3_moe": _LLAMA | {"moe_intermediate_size": 40, "num_experts": 5, "num_experts_per_tok": 2},
}

# A family, its weights and its chips.
_MODELS = [
    ("bert", "f32", 1),
    ("bert", "q8", 1),
    ("gpt2", "f32", 1),
    ("gpt2", "q4", 1),
    ("llama", "f32", 1),
    ("llama", "f32", 2),
    ("qwen2", "bf16", 1),
    ("qwen3", "f32", 1),
    ("qwen3", "q8", 1),
    ("qwen3_moe", "f32", 1),
]

def random_model(name, out, config, weights = "f32", chips = 1, **kwargs):
    """Compiles a model with seeded random weights.

    Args:
      name: the rule's name.
      out: the calbin.
      config: the model's config.json, as a dict.
      weights: their type.
      chips: how many it is split over.
      **kwargs: passed on to the rule.
    """
    writer = "//tests/conformance:write_model"
    native.genrule(
        name = name,
        # As a tool, the compiler would be built a second time.
        srcs = [writer],
        outs = [out],
        cmd = "$(location %s) '%s' %s %d $@" % (writer, json.encode(config), weights, chips),
        **kwargs
    )

def tiny_models(name, folder, **kwargs):
    """Compiles each model, and gathers them in a filegroup.

    Args:
      name: the filegroup's name.
      folder: where the calbins go, within the package.
      **kwargs: passed on to the filegroup.
    """
    paths = []
    for family, weights, chips in _MODELS:
        stem = "%s_%s" % (family, weights) + ("_on_%d_chips" % chips if chips > 1 else "")
        paths.append("%s/%s.calbin" % (folder, stem))
        random_model("write_" + stem, paths[-1], _CONFIGS[family] | {"model_type": family}, weights, chips)
    native.filegroup(name = name, srcs = paths, **kwargs)
