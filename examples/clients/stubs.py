"""Berth's own API, through stubs that are generated from its proto file.

python -m grpc_tools.protoc -I PREFIX/share/berth --python_out=. --grpc_python_out=. berth.proto
PYTHONPATH=. python stubs.py ADDRESS
"""

import sys

import berth_pb2 as api
import berth_pb2_grpc
import grpc


def main() -> None:
    with grpc.insecure_channel(sys.argv[1]) as channel:
        berth = berth_pb2_grpc.BerthStub(channel)
        for model in berth.ListModels(api.ListModelsRequest()).models:
            print(model.name, api.Model.State.Name(model.state), *model.chips)
        question = api.Message(role="user", content="What is the capital of France?")
        request = api.GenerateRequest(model="chat", messages=[question], max_tokens=20)
        for part in berth.Generate(request):
            print(part.text, end="", flush=True)
        print()


if __name__ == "__main__":
    main()
