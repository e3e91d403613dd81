"""Dry runs, guards, rollbacks and `apply`."""

import json
import shutil

import pytest
import yaml

from tests.harness import Server, berth, invoke

STATE = """
virtual_devices:
  - name: team  # A comment.
    chips: [sim0-0, sim0-1]
    reserved_bytes: 8MiB
    share: 3
models:
  - {name: chat, virtual_device: team, replicas: 2}
  - name: rare
    path: second.calbin
    on_demand: true
"""


@pytest.fixture
def server(root, tmp_path):
    with Server("--model-root", root, "--state-dir", tmp_path / "state") as running:
        yield running


def digest(path):
    return berth("verify", path)["digest"]


def replace(root, name):
    shutil.copy(root / f"{name}.calbin", root / "new")
    (root / "new").rename(root / "chat.calbin")


def changes(server, *arguments):
    return [(one["action"], one["name"]) for one in server("apply", *arguments)["changes"]]


def test_a_dry_run_says_what_the_load_does_and_changes_nothing(server):
    answer = server("load", "chat", "--replicas", 2, "--dry-run")
    assert server("models")["models"] == []
    model = server("load", "chat", "--replicas", 2)
    assert answer["fits"] and answer["chips"] == model["chips"] == ["sim0-0", "sim0-1"]
    assert answer["memory_bytes"] == model["memory_bytes"]
    assert [replica["state"] for replica in model["replicas"]] == ["READY"] * 2
    refused = server("load", "second", "--replicas", 3, "--dry-run")
    assert not refused["fits"] and "replica 3 of 3" in refused["reason"]


def test_a_guard_refuses_a_change_that_someone_else_has_overtaken(server):
    first = server("load", "chat", "--chips", "sim0-1")["digest"]
    second = server("load", "chat", "second.calbin", "--if-digest", first)["digest"]
    for command in (["load", "chat", "third.calbin"], ["rollback", "chat"], ["unload", "chat"]):
        assert f"it is {second}" in server.refusal(*command, "--if-digest", first)
    assert not server("load", "chat", "second.calbin", "--unpin")["pinned"]


def test_a_rollback_outlives_the_file_and_the_server(root, tmp_path):
    options = ("--model-root", root, "--state-dir", tmp_path / "state")
    with Server(*options) as server:
        first = server("load", "chat", "--kv-tokens", 128)["digest"]
        assert "no earlier revision" in server.refusal("rollback", "chat")
        replace(root, "second")
        second = server("load", "chat", "--replace", "--kv-tokens", 256)["digest"]
    with Server(*options) as server:
        model = server("rollback", "chat")
        assert (model["digest"], model["kv_tokens"]) == (first, 128)
    with Server(*options) as server:
        assert server("models")["models"][0]["state"] == "READY"
        revisions = server("history", "chat")["revisions"]
        assert [one["digest"] for one in revisions] == [first, second, first]
        assert server("rollback", "chat", "--to", 2)["digest"] == second
        server("unload", "chat")
    assert list((tmp_path / "state/history").iterdir()) == []


def test_the_history_keeps_to_its_budget(root, tmp_path):
    budget = ("--history-budget", (root / "chat.calbin").stat().st_size + 1)
    with Server("--model-root", root, "--state-dir", tmp_path / "state", *budget) as server:
        server("load", "chat")
        for name in ("second", "third"):
            replace(root, name)
            server("load", "chat", "--replace")
        kept = [path.stem for path in (tmp_path / "state/history").iterdir()]
        assert kept == [digest(root / "second.calbin")]
        assert "has changed" in server.refusal("rollback", "chat", "--to", 1)
        assert server("rollback", "chat")["digest"] == kept[0]


def test_apply_is_idempotent_and_follows_the_file_and_the_calbins(server, root):
    file = root / "node.yaml"
    file.write_text(STATE)
    created = [("create", "team"), ("create", "chat"), ("create", "rare")]
    assert changes(server, file, "--dry-run") == created
    assert changes(server, file) == created
    assert [model["state"] for model in server("models")["models"]] == ["READY", "STANDBY"]
    for text, encoding in [
        (STATE.replace("\n", "\r\n"), "utf-8-sig"),
        (json.dumps(yaml.safe_load(STATE), indent="\t"), "utf-16"),
    ]:
        file.write_bytes(text.encode(encoding))
        assert changes(server, file) == []

    replace(root, "third")
    file.write_text(STATE.replace("share: 3", "share: 2"))
    shown = invoke("apply", file, "--dry-run", "--address", server.address).stdout
    assert "share: 3 -> 2" in shown and f"-> {digest(root / 'third.calbin')}" in shown
    assert changes(server, file) == [("update", "team"), ("update", "chat")]

    file.write_text("models: [{name: chat}]")
    assert changes(server, file, "--prune") == [
        ("delete", "rare"),
        ("update", "chat"),
        ("delete", "team"),
    ]
    assert changes(server, file, "--prune") == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("models:\n- name: chat\n  replica: 2", 'line 3: there is no key "replica"'),
        ("models:\n- {name: chat, replicas: two}", "must be a whole number"),
        ("models: {name: chat}", "must be a list"),
        ("models: [{name: chat}, {name: chat}]", "listed twice"),
        ("models: [{name: chat}, {name: absent}]", "absent.calbin"),
        ("models: [{name: chat, virtual_device: x}]", 'no virtual device "x"'),
        ("models: []\n---\nmodels: []", "several documents"),
        ("models: " + "[" * 100_000, "nested"),
    ],
    ids=range(9),
)
def test_a_wrong_file_changes_nothing(text, message, server, root):
    (root / "node.yaml").write_text(text)
    assert message in server.refusal("apply", root / "node.yaml")
    assert server("models")["models"] == []
