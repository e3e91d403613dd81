"""What `berth support-bundle` holds, and what it must not."""

import hashlib
import json
import tarfile

from tests.harness import Server, berth, invoke

TOKEN = "a-token-that-must-stay-secret"
WRONG_TOKEN = "a-mistyped-token-that-must-too"
PROMPT = "marmalade"


def bundle_of(server, folder):
    names = server("support-bundle", "-o", folder / "bundle.tar.gz")["files"]
    with tarfile.open(folder / "bundle.tar.gz", "r:gz") as archive:
        return {
            name: archive.extractfile(f"berth-support/{name}").read().decode() for name in names
        }


def test_it_has_the_failed_jobs_commands_and_no_prompt_weight_or_credential(root):
    digest = hashlib.sha256(TOKEN.encode()).hexdigest()
    credentials = [{"name": "ops", "role": "admin", "token_sha256": digest}]
    (root / "access.json").write_text(json.dumps({"credentials": credentials}))
    with Server("--model-root", root, "--allow-faults", "--access", root / "access.json") as server:
        assert "failed-job.txt" not in bundle_of(server, root)

        def call(*arguments, token=TOKEN):
            return invoke(*arguments, "--address", server.address, env={"BERTH_TOKEN": token})

        call("load", "tiny", "--chips", "sim0-0")
        call("fault", "sim0-0", "ccu-exception", "--after-jobs", 2)
        request = ("generate", "tiny", "--prompt", PROMPT, "--max-tokens", 8, "--ignore-eos")
        assert call(*request, "--request-id", "struck").returncode == 0
        assert call(*request, "--stop", PROMPT * 100).returncode == 1
        assert call(*request, token=WRONG_TOKEN).returncode == 1
        server("diagnose", "sim0-1")
        files = bundle_of(server, root)

    details = json.loads(files["details.json"])
    assert details["server_version"] == berth("version")["version"]
    assert [diagnosis["chip"] for diagnosis in details["diagnoses"]] == ["sim0-1"]
    assert "compute unit exception" in details["last_failed_job"]["error"]
    programs = berth("inspect", root / "tiny.calbin")["programs"]
    (program,) = [one for one in programs if one["name"] == details["last_failed_job"]["program"]]
    assert files["failed-job.txt"].count("segment 0 chip 0: ") == program["commands"]
    assert "chip_reset" in files["summary.txt"] and "access_refused" in files["events.json"]
    assert ["struck"] in [job["requests"] for job in json.loads(files["jobs.json"])["jobs"]]

    everything = "".join(files.values())
    assert [text for text in (PROMPT, TOKEN, WRONG_TOKEN, digest) if text in everything] == []
    assert everything.replace("\n", "").isprintable()
