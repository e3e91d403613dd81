"""Image classifiers, against Pillow and the image processors of transformers."""

import io
import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import skimage.data
import transformers
import tritonclient.grpc as triton
from onnx import TensorProto as Type
from onnx.helper import make_node
from PIL import Image
from transformers.image_utils import load_image

from tests.clients.onnx_files import write_onnx
from tests.clients.test_triton import tensors
from tests.harness import Server, compiled, invoke

SIDE = 16
PHOTOS = {
    name: Image.fromarray(getattr(skimage.data, name)())
    for name in ("chelsea", "astronaut", "coffee", "rocket")
}
CAT = PHOTOS["chelsea"].resize((113, 75))
# The class that reads each preprocessor_config.json, and what the file has.
PROCESSORS = {
    "ConvNext": {
        "feature_extractor_type": "ConvNextFeatureExtractor",
        "size": SIDE,
        "crop_pct": 0.8,
    },
    "ViT": {"size": SIDE, "image_mean": [0.4, 0.5, 0.6], "image_std": 0.3},
    "Bit": {
        "image_processor_type": "BitImageProcessorFast",
        "size": {"shortest_edge": 21},
        "crop_size": {"height": SIDE, "width": SIDE},
        "resample": 1,
    },
    # Its crop is larger than the image.
    "MobileNetV2": {
        "image_processor_type": "MobileNetV2ImageProcessor",
        "size": 11,
        "crop_size": SIDE,
        "do_normalize": False,
        "rescale_factor": 0.01,
    },
    "DeiT": {"image_processor_type": "DeiTImageProcessor", "size": 19, "crop_size": SIDE},
}


def pixels(kind, image):
    settings = {key: value for key, value in PROCESSORS[kind].items() if "_type" not in key}
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    return processor(load_image(image), return_tensors="np")["pixel_values"][0]


def write_classifier(folder, settings, labels, nodes, **constants):
    config = {
        "architectures": ["ViTForImageClassification"],
        "model_type": "vit",
        "id2label": dict(enumerate(labels)),
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    inputs = {"pixel_values": (Type.FLOAT, ["batch", 3, SIDE, SIDE])}
    outputs = {"logits": (Type.FLOAT, ["batch", len(labels)])}
    return write_onnx(folder / "model.onnx", nodes, inputs, outputs, **constants)


def write_mirror(folder, settings):
    """Its logits are its input."""
    nodes = [make_node("Flatten", ["pixel_values"], ["logits"])]
    return write_classifier(folder, settings, [str(i) for i in range(3 * SIDE * SIDE)], nodes)


def write_album(folder):
    """It names the nearest of PHOTOS."""
    known = np.stack([pixels("ConvNext", photo) for photo in PHOTOS.values()])
    nodes = [
        make_node("Conv", ["pixel_values", "known", "bias"], ["nearness"]),
        make_node("Flatten", ["nearness"], ["logits"]),
    ]
    bias = -0.5 * (known**2).sum((1, 2, 3))
    return write_classifier(folder, PROCESSORS["ConvNext"], PHOTOS, nodes, known=known, bias=bias)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = {"album": write_album(tmp_path_factory.mktemp("album"))}
    for kind, settings in PROCESSORS.items():
        files[kind.lower()] = write_mirror(tmp_path_factory.mktemp(kind), settings)
    loads = [f"--load={name}={compiled(file, file.parent)}" for name, file in files.items()]
    with Server("--allow-faults", *loads) as started:
        yield started


@pytest.fixture(scope="module")
def classify(server, generated):
    with grpc.insecure_channel(server.address, [("grpc.max_send_message_length", -1)]) as channel:
        stub = generated.services.BerthStub(channel)
        yield (
            lambda model, image: (
                stub.Classify(generated.api.ClassifyRequest(model=model, image=image)).labels
            )
        )


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def assert_same_input(classify, kind, file, original=None):
    labels = sorted(classify(kind.lower(), file), key=lambda label: label.index)
    expected = pixels(kind, original or Image.open(io.BytesIO(file)))
    np.testing.assert_allclose([label.logit for label in labels], expected.ravel(), atol=1e-5)


@pytest.mark.parametrize("kind", PROCESSORS)
def test_images_are_resized_and_cropped_as_by_transformers(classify, kind):
    for size in [(451, 300), (75, 112), (16, 16), (7, 5), (400, 9), (1, 1)]:
        assert_same_input(classify, kind, saved(PHOTOS["chelsea"].resize(size), "PNG"))


def test_files_are_read_as_by_pillow(classify):
    translucent = CAT.copy()
    translucent.putalpha(CAT.convert("L"))
    files = [saved(translucent.convert(mode), "PNG") for mode in ("RGBA", "LA", "L", "1")]
    files += [saved(CAT.quantize(13), "PNG", transparency=2, bits=4)]
    files += [saved(CAT.convert(mode), "JPEG") for mode in ("RGB", "L")]
    files += [saved(Image.merge("CMYK", translucent.split()), "JPEG")]
    files += [saved(CAT, "JPEG", progressive=True, subsampling=0)]
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x10F], exif[0x112] = "A maker", orientation
        files += [saved(CAT, kind, exif=exif) for kind in ("JPEG", "PNG")]
    for file in files:
        assert_same_input(classify, "ViT", file)

    # Pillow would turn nearly all of this one white.
    grey = CAT.convert("L")
    deep = Image.fromarray(np.array(grey).astype(np.uint16) * 257)
    assert_same_input(classify, "ViT", saved(deep, "PNG"), original=grey)


def test_bad_images_are_refused(classify, server):
    png, jpeg = saved(CAT, "PNG"), saved(CAT, "JPEG")
    header = png[12:16] + struct.pack(">II", 9000, 9000) + png[24:29]
    frame = jpeg.index(b"\xff\xc0") + 5
    for file, message in [
        (b"", "neither a JPEG nor a PNG"),
        (saved(CAT, "GIF"), "neither a JPEG nor a PNG"),
        (png[:-200], "cut short"),
        (jpeg[:-200], "cannot be decoded"),
        (jpeg[:30], "JPEG file"),
        (png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "9000 by 9000"),
        (jpeg[:frame] + struct.pack(">HH", 1, 40000) + jpeg[frame + 4 :], "40000 by 1"),
        (png + bytes(32 << 20), "the limit is 32"),
    ]:
        with pytest.raises(grpc.RpcError, match=message):
            classify("album", file)
    assert "classifies images" in server.refusal("classify", "album", "--text", "a cat")

    # Each damaged file is refused or gives an answer, and the server lives on.
    random = np.random.default_rng(1)
    for file in [png, jpeg] * 100:
        damaged = bytearray(file)
        damaged[random.integers(4, 700)] = random.integers(256)
        try:
            assert len(classify("album", bytes(damaged))) == len(PHOTOS)
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    "setting",
    [{"do_flip_channel_order": True}, {"resample": 0}, {"image_processor_type": "Other"}],
)
def test_a_setting_that_is_not_implemented_is_named(setting, tmp_path):
    file = write_mirror(tmp_path, PROCESSORS["ViT"] | setting)
    result = invoke("compile", file, "-o", tmp_path / "model.calbin")
    assert result.returncode == 0
    assert "no images" in result.stderr and next(iter(setting)) in result.stderr


def test_photos_get_their_labels(server, tmp_path):
    for name, photo in PHOTOS.items():
        photo.save(tmp_path / "photo.jpg", quality=50)
        labels = server("classify", "album", "--image", tmp_path / "photo.jpg", "--top", 2)[
            "labels"
        ]
        assert len(labels) == 2 and labels[0]["label"] == name
    files = np.array([saved(photo, "JPEG") for photo in PHOTOS.values()], object)
    with triton.InferenceServerClient(server.address) as client:
        result = client.infer("album", tensors(image_input=files))
    assert [label.decode() for label in result.as_numpy("label")] == list(PHOTOS)


@pytest.mark.parametrize("fault", ["device-lost", "corrupt-output"])
def test_no_request_fails_when_the_chip_does(classify, server, fault):
    def failed_jobs():
        return sum(event["kind"] == "job_failed" for event in server("events")["events"])

    def ask(name):
        file = saved(PHOTOS[name].resize((60, 40)), "JPEG")
        assert {classify("album", file)[0].label for _ in range(40)} == {name}

    before = failed_jobs()
    (model,) = [model for model in server("models")["models"] if model["name"] == "album"]
    server("fault", model["chips"][0], fault, "--after-jobs", 10)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, PHOTOS))
    assert failed_jobs() > before
