"""What users have stored with a release: its calbins, its uploads and its state folder."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.harness import berth
from tests.release import observe
from tests.release.conftest import RELEASES


def answers(release):
    return json.loads((release / "calbins.json").read_text())


@pytest.mark.parametrize(
    ("release", "name"),
    [pytest.param(r, name, id=f"{r.name}-{name}") for r in RELEASES for name in answers(r)],
    indirect=["release"],
)
def test_a_calbin_verifies_and_gives_the_releases_answer(release, name):
    calbin, answer = release / f"calbins/{name}.calbin", answers(release)[name]
    assert berth("verify", calbin)["digest"] == answer["digest"]
    if "text" in answer:
        values = observe.embed(calbin, answer["text"])
    else:
        tokens, values = observe.run_decoder(calbin, answer["prompt"].split(","), answer["options"])
        assert tokens == answer["tokens"]
    recorded = np.load(release / "values.npz")[name]
    # Hosts round the activations of the narrow types differently.
    tolerance = 2e-3 if name.endswith("f32") else 0.05
    assert values.shape == recorded.shape
    assert np.linalg.norm(values - recorded) < tolerance * np.linalg.norm(recorded)


def test_the_calbins_cover_every_op_and_weight_type_of_the_release(release):
    header = (release / "include/berth/berth_driver.h").read_text()

    def declared(prefix):
        return {name.lower() for name in re.findall(rf"{prefix}(\w+) = \d", header)}

    commands = "\n".join(
        line
        for calbin in (release / "calbins").iterdir()
        for program in berth("inspect", calbin, "--disassemble")["programs"]
        for line in program["disassembly"]
    )
    assert set(re.findall(r"^  (\w+) ", commands, re.MULTILINE)) == declared("BERTH_OP_")
    short_names = {"q8": "q8_0", "q4": "q4_0"}
    weights = re.findall(r" (?:weight|table|gate|up)=parameter#\d+:(\w+)\[", commands)
    assert {short_names.get(name, name) for name in weights} == declared("BERTH_TYPE_") - {
        "i32",
        "u8",
    }


def test_the_state_folder_opens_whole(release, tmp_path):
    root = shutil.copytree(release / "node", tmp_path / "node")
    file = root / "state/state.json"
    file.write_text(file.read_text().replace(str(observe.STATE_ROOT), str(root)))
    events = [
        (e["kind"], e["subject"], e["message"]) for e in json.loads(file.read_text())["events"]
    ]
    facts = json.loads((release / "node.json").read_text())
    name_of = {answer["digest"]: name for name, answer in answers(release).items()}

    # The second server reads what the first has written over it.
    for _ in range(2):
        with observe.serve_state(root) as server:
            assert observe.stored_facts(server) == facts
            history = [(e["kind"], e["subject"], e["message"]) for e in server("events")["events"]]
            assert history[: len(events)] == events
            for name, model in facts["models"].items():
                answer = answers(release)[name_of[model["digest"]]]
                request = ("--tokens", answer["prompt"], "--max-tokens", observe.NEW_TOKENS)
                assert server("generate", name, *request)["tokens"] == answer["tokens"]
