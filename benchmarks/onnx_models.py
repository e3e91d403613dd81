"""Published models as ONNX files, exported once into a folder."""

import dataclasses
import pathlib
import re
import shutil
from typing import Any

import huggingface_hub


@dataclasses.dataclass(frozen=True)
class Model:
    repository: str
    # The transformers class to export with. Empty if the repository has an ONNX file.
    loader: str
    input: str
    shape: tuple[int, ...]
    outputs: tuple[str, ...]


IMAGE = (1, 3, 224, 224)
HIDDEN = ("last_hidden_state",)
CLASSIFIER = "AutoModelForImageClassification"
MODELS = {
    "resnet-50": Model("microsoft/resnet-50", CLASSIFIER, "pixel_values", IMAGE, ("logits",)),
    "vit-base": Model(
        "google/vit-base-patch16-224", CLASSIFIER, "pixel_values", IMAGE, ("logits",)
    ),
    "minilm": Model("Xenova/all-MiniLM-L6-v2", "", "input_ids", (1, 128), HIDDEN),
    "dinov2": Model("facebook/dinov2-small", "AutoModel", "pixel_values", IMAGE, HIDDEN),
    "detr": Model(
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        "pixel_values",
        (1, 3, 320, 416),
        ("logits", "pred_boxes"),
    ),
    "wav2vec2": Model(
        "facebook/wav2vec2-base-960h", "AutoModelForCTC", "input_values", (1, 16000), ("logits",)
    ),
    "whisper-encoder": Model(
        "openai/whisper-tiny", "AutoModel", "input_features", (1, 80, 3000), HIDDEN
    ),
}


def load_detr(repository: str) -> Any:
    """With transformers' own ResNet as its backbone, since the checkpoint's needs timm."""
    import safetensors.torch
    import transformers

    config = transformers.DetrConfig.from_pretrained(repository)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    network = transformers.DetrForObjectDetection.from_pretrained(repository, config=config)
    renames: dict[str, Any] = {
        r"^conv1": "embedder.embedder.convolution",
        r"^bn1": "embedder.embedder.normalization",
        r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
        r"\.conv(\d)": lambda found: f".layer.{int(found[1]) - 1}.convolution",
        r"\.bn(\d)": lambda found: f".layer.{int(found[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    }
    weights = {}
    path = huggingface_hub.hf_hub_download(repository, "model.safetensors")
    for key, tensor in safetensors.torch.load_file(path).items():
        name = key.partition("conv_encoder.model.")[2]
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        if name:
            weights[name] = tensor
    network.model.backbone.model.load_state_dict(weights)
    return network


def export(model: Model, path: pathlib.Path, dynamo: bool) -> None:
    import torch
    import transformers

    if model is MODELS["detr"]:
        network = load_detr(model.repository)
    else:
        network = getattr(transformers, model.loader).from_pretrained(model.repository)
    if model.input == "input_features":
        network = network.encoder

    class Outputs(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: Any) -> tuple[Any, ...]:
            result = self.network(x)
            return tuple(result[name] for name in model.outputs)

    with torch.no_grad():
        torch.onnx.export(
            Outputs().eval(),
            # The newer exporter takes a dimension of 1 to be fixed.
            (torch.randn(2 if dynamo else 1, *model.shape[1:]),),
            path,
            input_names=[model.input],
            output_names=list(model.outputs),
            dynamic_axes={model.input: {0: "batch"}},
            opset_version=None if dynamo else 17,
            dynamo=dynamo,
        )


def onnx_file(name: str, folder: pathlib.Path, dynamo: bool = False) -> pathlib.Path:
    """The model's file, beside its settings in a folder of its own under `folder`."""
    model = MODELS[name]
    path = folder / (name + ("-dynamo" if dynamo and model.loader else "")) / "model.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    for file in ["config.json"] + (["preprocessor_config.json"] if model.loader else []):
        shutil.copyfile(huggingface_hub.hf_hub_download(model.repository, file), path.parent / file)
    if model.loader:
        export(model, path, dynamo)
    else:
        shutil.copyfile(huggingface_hub.hf_hub_download(model.repository, "onnx/model.onnx"), path)
    return path
