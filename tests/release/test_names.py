"""The names that scripts and dashboards were written against."""

import json

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from tests.release import observe

TODAYS_PROTO_FOLDERS = ["proto", "tools/cli", "tests/conformance"]


@pytest.fixture
def names(release):
    return json.loads((release / "names.json").read_text())


def test_every_flag_still_exists(names):
    assert set(names["flags"]) - observe.flags() == set()


def test_every_json_key_and_metric_still_exists(release, names):
    for kind, found in observe.outputs(release / "calbins").items():
        assert set(names[kind]) - found == set()


def declarations(scope, path):
    """All in a file or a message that the wire format or the JSON form depends on."""
    found = {
        (path, enum.name, value.name, value.number)
        for enum in scope.enum_type
        for value in enum.value
    }
    for field in getattr(scope, "field", []):
        found.add((path, field.name, field.number, field.label, field.type, field.type_name))
    for service in getattr(scope, "service", []):
        for call in service.method:
            streams = (call.client_streaming, call.server_streaming)
            found.add((path, service.name, call.name, call.input_type, call.output_type, streams))
    for message in [*getattr(scope, "message_type", []), *getattr(scope, "nested_type", [])]:
        found |= declarations(message, f"{path}.{message.name}")
    return found


def test_protos_have_only_grown(release, tmp_path):
    def declared(name, folders):
        output = tmp_path / "descriptors"
        assert protoc.main(["protoc", *(f"-I{f}" for f in folders), f"-o{output}", name]) == 0
        (file,) = FileDescriptorSet.FromString(output.read_bytes()).file
        return declarations(file, file.package)

    for proto in (release / "proto").iterdir():
        then = declared(proto.name, [proto.parent])
        assert then
        assert then - declared(proto.name, TODAYS_PROTO_FOLDERS) == set()
