"""The shipped alerts and dashboard, checked by promtool and against a real server's metrics."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from tests.e2e.scrape import page_of, samples_of
from tests.harness import Server, invoke

ALERTS = Path("deploy/prometheus-alerts.yaml").resolve()
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads(Path("deploy/grafana-dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]

CHIP = {"chip": "sim0-0"}
MODEL = {"model": "chat"}
# An alert, a metric and its labels, and a value for each minute: when all is well, and when not.
CASES = [
    ("ServerDown", "up", {}, "1x30", "0x30"),
    ("ChipOutOfService", "berth_chip_state", CHIP | {"state": "FAILED"}, "0x30", "1x30"),
    ("ChipAbsent", "berth_chip_state", CHIP | {"state": "ABSENT"}, "0x30", "1x30"),
    ("RecoveryIsSlow", "berth_chip_state", CHIP | {"state": "RECOVERING"}, "0x27 1x3", "1x30"),
    ("ChipKeepsFailing", "berth_chip_faults_total", CHIP, "0x20 1x10", "0+1x30"),
    ("ChipKeepsFailing", "berth_chip_recoveries_left", CHIP, "9x30", "2x30"),
    ("ModelFailed", "berth_model_state", MODEL | {"state": "FAILED"}, "0x30", "1x30"),
    ("ModelSuspended", "berth_model_state", MODEL | {"state": "SUSPENDED"}, "0x27 1x3", "1x30"),
    ("ReplicaIsMissing", "berth_model_replicas_ready", MODEL, "2x25 1x5", "1x30"),
    # With none ready, the model is on demand or has an alert of its own.
    ("ReplicaIsMissing", "berth_model_replicas_ready", MODEL, "0x30", "2x10 1x20"),
    ("AnswersMayBeWrong", "berth_model_requests_suspect_total", MODEL, "4x30", "0x25 4x5"),
    (
        "RequestsAreWaiting",
        "berth_model_queue_depth",
        MODEL | {"queue": "admission"},
        "0x25 9x5",
        "9x30",
    ),
    ("KvIsThrashing", "berth_model_preemptions_total", MODEL, "0+1x30", "0+20x30"),
    ("CallsAreRefused", "berth_calls_total", {"status": "UNAUTHENTICATED"}, "0+1x30", "0+50x30"),
]


def series(name, labels, values):
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"{name}{{{selector}}}", "values": values}


def scenario(alert, name, own, values, target, fires):
    rule = RULES[alert]
    summary = rule["annotations"]["summary"].split("}}: ")[1]
    for key, value in own.items():
        summary = summary.replace(f"{{{{ $labels.{key} }}}}", value)
    expected = {
        "exp_labels": target | rule["labels"] | {k: v for k, v in own.items() if k != "status"},
        "exp_annotations": {"summary": f"{target.get('node', target['instance'])}: {summary}"},
    }
    return {
        "interval": "1m",
        "input_series": [
            series(name, target | own, values),
            series("berth_model_requests_total", target | MODEL, "0+100x30"),
            series("berth_model_replicas", target | MODEL, "2x30"),
        ],
        "alert_rule_test": [
            {"eval_time": "30m", "alertname": alert, "exp_alerts": [expected] if fires else []}
        ],
    }


def promtool(*arguments, **options):
    program = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth/promtool"
    if not program.exists():
        pytest.skip("there is no promtool: run tests/e2e/prepare.sh")
    result = invoke(*arguments, program=program, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_fires_only_when_it_should_and_names_its_node(tmp_path):
    plain = {"job": "berth", "instance": "10.0.0.7:9464"}
    tests = [
        scenario(f"Berth{alert}", name, labels, values, target, fires)
        for alert, name, labels, well, unwell in CASES
        for values, fires in ((well, False), (unwell, True))
        for target in (plain, plain | {"node": "rack-3"})
    ]
    assert {f"Berth{case[0]}" for case in CASES} == RULES.keys()
    (tmp_path / "tests.yaml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")


def test_the_dashboards_queries_are_valid(tmp_path):
    rules = [
        {"record": f"query_{i}", "expr": query.replace("$__rate_interval", "1m")}
        for i, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "a", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_a_server_has_every_series_that_they_use(root):
    with Server("--model-root", root, "--metrics", "127.0.0.1:0") as server:
        server("load", "tiny")
        samples = samples_of(server)
        promtool("check", "metrics", input=page_of(server))
    used = " ".join(QUERIES + [rule["expr"] for rule in RULES.values()])
    assert set(re.findall(r"berth_\w+", used)) <= {sample.name for sample in samples}
    for _, name, labels, *_ in CASES[1:]:
        wanted = {key: value for key, value in labels.items() if key != "model"}
        assert any(one.name == name and wanted.items() <= one.labels.items() for one in samples)


def test_each_alert_has_a_runbook():
    page = Path("docs/on-call.md").read_text()
    assert set(re.findall(r"^\| `(Berth\w+)`", page, re.MULTILINE)) == RULES.keys()
