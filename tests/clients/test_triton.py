"""The Open Inference Protocol, through the unmodified tritonclient."""

import http.client
import json
import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf import descriptor_pb2
from grpc_tools import protoc
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TEXTS = ["The ship is in the harbour.", "Tides", "Où est le phare de l'île ?"]


@pytest.fixture
def client(real):
    with triton.InferenceServerClient(real.address) as opened:
        yield opened


def tensors(**arrays):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in arrays.items()
    ]


def text(*strings):
    return tensors(text_input=np.array(strings, dtype=object))


def test_our_proto_is_a_part_of_tritons(tmp_path):
    assert protoc.main(["protoc", "-Iproto", f"-o{tmp_path}/ours", "inference.proto"]) == 0
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "ours").read_bytes()).file
    pool = service_pb2.DESCRIPTOR.pool

    def compare(message, prefix):
        name = f"{prefix}.{message.name}"
        theirs = descriptor_pb2.DescriptorProto()
        pool.FindMessageTypeByName(name).CopyToProto(theirs)
        shape = lambda field: (field.name, field.number, field.type, field.label, field.type_name)  # noqa: E731
        assert set(map(shape, message.field)) <= set(map(shape, theirs.field)), name
        for nested in message.nested_type:
            compare(nested, name)

    for message in ours.message_type:
        compare(message, "inference")
    for value in ours.enum_type[0].value:
        assert model_config_pb2.DataType.Value(value.name) == value.number


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("chat")
    assert not client.is_model_ready("other") and not client.is_model_ready("chat", "2")
    assert "model_repository" in client.get_server_metadata().extensions
    outputs = client.get_model_metadata("minilm").outputs
    assert [(port.name, port.datatype, list(port.shape)) for port in outputs] == [
        ("last_hidden_state", "FP32", [-1, -1, 384]),
        ("embedding", "FP32", [-1, 384]),
    ]
    config = client.get_model_config("chat").config
    assert config.model_transaction_policy.decoupled
    assert config.output[0].data_type == model_config_pb2.TYPE_STRING
    assert {port.name: port.data_type for port in config.input}[
        "stream"
    ] == model_config_pb2.TYPE_BOOL


def test_load_infer_and_unload_match_sentence_transformers(real, client, encoder):
    def state():
        return {model.name: model.state for model in client.get_model_repository_index().models}[
            "embed"
        ]

    assert state() == ""
    for chip in ("sim0-0", "sim0-1"):
        client.load_model(
            "embed", config=json.dumps({"parameters": {"chips": {"string_value": chip}}})
        )
        (model,) = [model for model in real("models")["models"] if model["name"] == "embed"]
        assert (model["chips"], model["pinned"], state()) == ([chip], True, "READY")

    expected = encoder.encode(TEXTS)
    padded = encoder.tokenizer(TEXTS, padding=True, return_tensors="np")
    wanted = [triton.InferRequestedOutput("embedding")]
    result = client.infer("embed", tensors(**padded), outputs=wanted, request_id="7")
    np.testing.assert_allclose(result.as_numpy("embedding"), expected, atol=1e-5)
    assert (result.get_response().id, result.as_numpy("last_hidden_state")) == ("7", None)
    np.testing.assert_allclose(
        client.infer("embed", text(*TEXTS)).as_numpy("embedding"), expected, atol=1e-5
    )

    for _ in range(2):
        client.unload_model("embed")
    assert state() == ""


def test_a_stream_carries_several_requests_and_outlives_an_error(real, client):
    prompts = {"a": "The harbour is", "b": "One, two, three,"}
    flags = ("--max-tokens", 12, "--temperature", 0.7, "--seed", 3, "--ignore-eos")
    expected = {
        key: real("generate", "chat", "--prompt", prompt, *flags) for key, prompt in prompts.items()
    }
    settings = {"max_tokens": 12, "temperature": 0.7, "seed": 3, "ignore_eos": True}
    results = queue.SimpleQueue()
    client.start_stream(lambda result, error: results.put(error or result))
    client.async_stream_infer("gone", text("a"), request_id="bad")
    assert 'request "bad": there is no model "gone"' in str(results.get(timeout=60))
    client.async_stream_infer("chat", text(prompts["a"]), request_id="a", parameters=settings)
    sampling = tensors(
        sampling_parameters=np.array([json.dumps(settings)], dtype=object), stream=np.array([True])
    )
    client.async_stream_infer("chat", text(prompts["b"]) + sampling, request_id="b")
    client.stop_stream()
    parts = [results.get_nowait() for _ in range(24)]
    for key, answer in expected.items():
        own = [part for part in parts if part.get_response().id == key]
        assert [part.as_numpy("output_ids").item() for part in own] == answer["tokens"]
        assert b"".join(part.as_numpy("text_output")[0] for part in own).decode() == answer["text"]
        finals = [
            part.get_response().parameters["triton_final_response"].bool_param for part in own
        ]
        assert finals == [False] * 11 + [True]

    whole = client.infer("chat", text(prompts["a"]), parameters=settings)
    assert whole.as_numpy("output_ids").tolist() == expected["a"]["tokens"]


def test_numbers_and_flags_may_be_strings_as_in_tritons_examples(client):
    def tokens(inputs=(), **parameters):
        result = client.infer("chat", text("One, two,") + list(inputs), parameters=parameters)
        return result.as_numpy("output_ids").tolist()

    typed = {"temperature": 0.5, "seed": 3, "max_tokens": 6, "ignore_eos": True, "stop": "1e3"}
    spelled = {key: str(value) for key, value in typed.items()}
    sampling = tensors(sampling_parameters=np.array([json.dumps(spelled)], dtype=object))
    assert tokens(**typed) == tokens(**spelled) == tokens(sampling)
    with pytest.raises(InferenceServerException, match="must be a number"):
        tokens(temperature="warm")


@pytest.mark.parametrize("name", ["tiny", "embed"])
def test_the_config_that_it_gives_can_be_loaded(real, client, name):
    real("vdevice", "create", "mine", "--chips", "sim0-1")
    real("load", name, "--vdevice", "mine")
    config = client.get_model_config(name, as_json=True)["config"]
    client.load_model(name, config=json.dumps(config))
    assert client.get_model_config(name, as_json=True)["config"] == config
    assert real("vdevice", "list")["virtual_devices"][0]["models"] == [name]
    client.unload_model(name)
    real("vdevice", "delete", "mine")


def test_a_remedy_names_the_field_of_the_protocol_in_use(real, client, generated):
    long = "word " * 600
    with pytest.raises(InferenceServerException, match="use the parameter truncate"):
        client.infer("minilm", text(long))
    with (
        grpc.insecure_channel(real.address) as channel,
        pytest.raises(grpc.RpcError, match="use the field truncate"),
    ):
        request = generated.api.EmbedRequest(model="minilm", text=long)
        generated.services.BerthStub(channel).Embed(request)
    connection = http.client.HTTPConnection(real.started["http_address"])
    body = json.dumps({"model": "minilm", "input": long})
    connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
    assert "use the field truncate" in json.load(connection.getresponse())["error"]["message"]
    assert "use --truncate" in real.refusal("embed", "minilm", "--text", long)


def tensor(name="input_ids", datatype="INT64", shape=(1, 2), **rest):
    return {"name": name, "datatype": datatype, "shape": shape, **rest}


def infer(real, **request):
    with grpc.insecure_channel(real.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        return stub.ModelInfer(service_pb2.ModelInferRequest(**{"model_name": "minilm"} | request))


def test_typed_contents_equal_raw_ones(real):
    ids = tensor(contents={"int64_contents": [101, 102]})
    mask = tensor("attention_mask", "BOOL", contents={"bool_contents": [True, True]})
    raw = [np.array([101, 102]).tobytes(), b"\1\1"]
    expected = infer(
        real, inputs=[tensor(), tensor("attention_mask", "BOOL")], raw_input_contents=raw
    )
    assert infer(real, inputs=[ids, mask]) == expected


@pytest.mark.parametrize(
    ("inputs", "raw", "words"),
    [
        ([tensor()], [bytes(15)], "15 bytes"),
        ([tensor()], [bytes(16)] * 2, "raw_input_contents for 2"),
        ([tensor(shape=[-1, 2])], [bytes(16)], "dimension of -1"),
        ([tensor(shape=[2**40])], [bytes(16)], "dimension of"),
        ([tensor(shape=[2**24] * 4)], [bytes(16)], "input_ids"),
        ([tensor(shape=[1] * 9)], [bytes(8)], "dimensions"),
        ([tensor(datatype="FP8")], [bytes(2)], "FP8"),
        ([tensor()], [np.array([1, 2**40]).tobytes()], "does not fit"),
        ([tensor()] * 2, [bytes(16)] * 2, "twice"),
        ([tensor(contents={"int64_contents": [1, 2]})], [bytes(16)], "too"),
        ([tensor(contents={"fp32_contents": [1, 2]})], [], "2 values of INT64"),
        ([tensor(), tensor("attention_mask", "FP32")], [bytes(16), bytes(8)], "attention_mask"),
        ([tensor(shape=[3000, 1])], [bytes(24000)], "1 to 2048"),
        ([tensor("other")], [bytes(16)], 'no input "other"'),
        ([tensor("text_input", "BYTES", [1])], [b"\xff\xff\xff\x7fa"], "past the end"),
        ([tensor("text_input", "BYTES", [2])], [b"\1\0\0\0a"], "2 strings"),
        ([tensor("text_input", "BYTES", [1])], [b"\1\0\0\0\xff"], "UTF-8"),
        ([], [], "missing"),
    ],
)
def test_malformed_tensors_are_refused(real, inputs, raw, words):
    with pytest.raises(grpc.RpcError) as caught:
        infer(real, inputs=inputs, raw_input_contents=raw)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in caught.value.details()


def test_what_is_too_large_or_not_implemented_is_refused(client):
    refusals = {
        "larger than max": lambda: client.infer(
            "minilm", tensors(input_ids=np.zeros((1, 2**23 + 1), np.int64))
        ),
        "sequence_": lambda: client.infer("chat", text("a"), sequence_id=1),
        "instance_group": lambda: client.load_model(
            "embed", config='{"instance_group": [{"gpus": [0]}]}'
        ),
        "outside the server's model roots": lambda: client.load_model(
            "embed", config='{"default_model_filename": "../elsewhere.calbin"}'
        ),
        "not a valid model name": lambda: client.load_model("../embed"),
        "deadline": lambda: client.infer("chat", text("a"), timeout=1),
    }
    for words, attempt in refusals.items():
        with pytest.raises(InferenceServerException, match=words):
            attempt()
