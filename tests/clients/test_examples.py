"""examples/clients, as they are installed."""

import json

from tests.harness import invoke


def example(name, *arguments, env=None):
    program = "python" if name.endswith(".py") else "bash"
    result = invoke(f"examples/clients/{name}", *arguments, program=program, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_openai(real):
    env = {"OPENAI_BASE_URL": f"http://{real.started['http_address']}/v1", "OPENAI_API_KEY": "any"}
    questions = [f"What is the capital of {country}?" for country in ("France", "Italy")]
    output = example("openai_chat.py", *questions, env=env)
    assert output.index("Paris") < output.index(questions[1]) < output.index("Rome")


def test_tritonclient(real, encoder):
    output = example("triton.py", real.address)
    first, second = encoder.encode(["The ship is in the harbour.", "A boat lies in port."])
    assert output.startswith(f"similarity {first @ second:.2f}\n")
    assert "Paris" in output


def test_generated_stubs(real, generated):
    output = example("stubs.py", real.address, env={"PYTHONPATH": str(generated.folder)})
    assert "chat READY sim0-" in output
    assert "Paris" in output


def test_grpcurl(real):
    output = example("grpcurl.sh", f"unix://{real.socket}")
    assert "inference.GRPCInferenceService" in output
    assert '"virtual_device": "search"' in output
    assert '"resets": "1"' in output
    assert real("vdevice", "list")["virtual_devices"] == []


def test_curl(real):
    models, whole, *events = example(
        "curl.sh", f"http://{real.started['http_address']}"
    ).splitlines()
    assert {model["id"] for model in json.loads(models)["data"]} == {"chat", "minilm"}
    *chunks, last = [line.removeprefix("data: ") for line in events if line]
    text = "".join(json.loads(chunk)["choices"][0]["delta"]["content"] for chunk in chunks)
    assert (text, last) == (json.loads(whole)["choices"][0]["message"]["content"], "[DONE]")
