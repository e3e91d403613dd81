"""The simulator conforms, and no driver with a bug does."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.checkpoints import write_model
from tests.harness import berth, compiled, invoke, refusal

FOLDER = Path("tests/conformance/broken")
BROKEN = f"{FOLDER}/libberth_broken.so:memory=16GiB"

# A bug, the case that is meant for it, the rule that it must cite, and part of its message.
BUGS = """
WrongVersion             Abi.OpensAgainAfterClose                   A1  ABI version 2
MissingCall              Abi.OpensAgainAfterClose                   A1  is null
HardwareIdChanges        Abi.ListsTheSameHardwareEachTime           A2  and then
IgnoresStructSize        Abi.FillsSmallerStructs                    A3  query_health() wrote past
DemandsExactStructSize   Abi.TakesLargerStructs                     A4  submit()
IgnoresExtensionName     Abi.HasOnlyTheExtensionsThatItKnows        A5  unknown name
IgnoresOptions           Abi.RefusesAnUnknownOption                 A6  unknown option
ErrorsHaveNoText         Memory.RefusesMoreThanTheChipHas           A7  with the text ""
RunsAnOpThatItDenies     Ops.pool_f32                               A8  denies
RunsACommandThatItDenies Ops.convolution_f32                        A8  denies
CrashesOnAnUnknownChip   Abi.RefusesChipsThatDoNotExist             A9  fault, in query_health()
ExitsWhenOutOfMemory     Memory.RunsOutAndComesBack                 A9  status 0, in allocate()
DeadlocksInReset         Reset.ReachesTheChipsThatItNames           A9  s, in reset()
SubmitWaitsForTheJob     Faults.AHangShowsAndIsCured                A9  s, in submit()
AcceptsWhatItCannotLoad  Abi.LoadsTheCommandsThatItAccepts          A10 accepted softmax
IgnoresLaterLists        Abi.RefusesTheCommandsOfALaterBerth        A10 one more list
DirtyMemory              Memory.HoldsNothingOfItsLastOwner          M1  is not zero
ResetLeavesMemoryDirty   Reset.LeavesNothingOfTheLastOwner          M1  is not zero
CountsWholeKibibytes     Memory.IsCounted                           M2  should have
SizeOverflows            Memory.RefusesMoreThanTheChipHas           M3  gave BERTH_OK
OffsetsHave32Bits        Memory.ReachesFarOffsets                   M4  4294967296
IgnoresBadWrites         Memory.RefusesSpansOutsideTheirAllocation  M5  write()
ExpectsWholeTensors      Memory.TakesParametersInPiecesOfAnySize    M6  should be
WritesPastAParameter     Queues.OutputIsWholeAtTheCompletion        M7  past the span
DownloadsPastTheEnd      Queues.OutputIsWholeAtTheCompletion        M7  outside its downloads
LeaksWithEachProgram     Memory.ComesBackFromManyLoads              M8  in 20 allocations
CompletesEarly           Queues.OutputIsWholeAtTheCompletion        Q1  after its completion
LosesACompletion         Queues.EachJobCompletesOnce                Q2  no completion
CompletesTwice           Queues.EachJobCompletesOnce                Q2  second completion
JobIdsHave32Bits         Queues.EachJobCompletesOnce                Q2  which no job had
SubmitIsNotThreadSafe    Queues.ManyThreadsShareAChip               Q2  completion
CompletesRefusedJobs     Faults.ARefusedJobLeavesNoTrace            Q2  refused
BakesInTheInput          Queues.APlanIsReplayedWithNewContents      Q3  step 1
RunsTheLatestFirst       Queues.JobsComputeInOrder                  Q4  the later one's
SlotsShareAnUpload       Queues.PingAndPongStayApart                Q5  should be
DropsAbortedJobs         Faults.AHangDoesNotStopClose               Q7  close() returned
ShowsNoProgress          Queues.HealthCountsTheJobs                 Q8  stood still
TrustsSpanSizes          Queues.RefusesPlansThatWouldOverrun        Q9  the input too small
UsesTheFirstChipForAll   Chips.WorkStaysOnItsChip                   C1  counted on another
UsesTheFirstChipForAll   Chips.CannotAddressEachOthersMemory        C2  on another chip
RunsOnlyTheFirstPart     Chips.LinkedOnesShareAJob                  C3  part 1
EveryResetIsFull         Reset.RefusesALevelThatTheChipLacks        R1  of level 3
DropsAbortedJobs         Faults.AHangShowsAndIsCured                R2  no completion
EveryResetIsFull         Reset.OfTheComputeUnitKeepsModels          R3  before a reset
ResetKeepsOldObjects     Reset.MakesOlderObjectsStale               R4  with old objects
ResetHitsANeighbour      Reset.LeavesOtherChipsAlone                R5  outside the reach
SwallowsFaults           Faults.AComputeFaultSticksUntilAReset      F1  gave BERTH_OK
ResetsByItself           Faults.ALossSticksUntilTheDomainIsReset    F2  on a lost chip
AlwaysShowsProgress      Faults.AHangShowsAndIsCured                F3  no watchdog
BlamesTheFirstChip       Faults.AFailureEndsTheJobOnItsPeers        F5  blames chip 0
DeclaresAnOpThatItLacks  Ops.pool_f32                               O1  BERTH_UNSUPPORTED
BakesInTheLengths        Ops.matmul_q8                              O1  unwritten
RotatesBackwards         Ops.store_kv_f16                           O1  `queries`
HasAFixedEpsilon         Ops.rms_norm_f32                           O1  should be
DropsTheBias             Ops.gated_matmul_bf16                      O1  should be
HasOneGelu               Ops.matmul_f32                             O1  should be
HasAFixedScale           Ops.paged_attention_f16                    O1  `out`
IgnoresTheWindow         Ops.WindowsAndSinks_f16                    O1  should be
UpdatesStateInPlace      Ops.delta_rule_f32                         O1  step 1
IgnoresTheMask           Ops.attention_f32                          O1  should be
SwapsNibbles             Ops.embed_q4                               O1  should be
IgnoresDilations         Ops.convolution_f32                        O1  dilations=
ClampsIds                Ops.take_f32                               O1  in: take
StartsEveryLaneAtZero    Ops.KvLastsFromJobToJob_f16                O2  step 1
ClampsPages              Ops.WildIndicesAreMasked_f32               O3  should be 0
ReducesWithoutAPeer      Ops.CollectivesJoinEveryChip               O4  `sum`
IsNotQuiteDeterministic  Ops.RowsAloneEqualRowsTogether             O5  layer_norm_f32
FusesWrongly             Models.qwen3_q8                            O6  relative error
SkipsNanScores           Ops.NonFiniteStays_route                   O7  a result is finite
"""
ROWS = [line.split(maxsplit=3) for line in BUGS.strip().splitlines()]
ALLOWED = {"NoOptionalCalls", "NoOps"}


@pytest.fixture(autouse=True)
def simulator_folder(monkeypatch):
    """The broken drivers are in no installation, so they must be told where it is."""
    monkeypatch.setenv("BERTH_DRIVER_PATH", "lib/berth/drivers")


def conformance(bug, *options):
    result = invoke("conformance", "--driver", BROKEN, "--json", *options, env={"BERTH_BUG": bug})
    return result.returncode, json.loads(result.stdout)


@pytest.mark.parametrize("spec", ["sim", "sim:isolate=true", "sim:boards=2,reset=board,links=all"])
def test_the_simulator_passes_everything(spec):
    report = berth("conformance", "--driver", spec)
    lacking = [case["rule"] for case in report["cases"] if case["outcome"] != "PASSED"]
    # A worker does not pass on the extension "mapping".
    assert lacking == (["M9"] if "isolate" in spec else [])
    assert [case for case in report["cases"] if case["refused_commands"]] == []
    assert len(report["cases"]) == len(berth("conformance", "--driver", spec, "--list")["cases"])
    assert (report["profiles"], report["recovery"]) == (["core", "ops"], "proven")


@pytest.mark.parametrize(("bug", "case", "rule", "words"), ROWS, ids=[row[0] for row in ROWS])
def test_a_bug_is_caught(bug, case, rule, words):
    # Only these wait for the timeout.
    waits = bug in {"DeadlocksInReset", "SubmitWaitsForTheJob", "LosesACompletion"}
    status, report = conformance(bug, "--filter", case, "--timeout", 6 if waits else 60)
    (result,) = report["cases"]
    assert (status, report["conforms"], result["outcome"]) == (1, False, "FAILED")
    assert result["rule"] == rule, result["message"]
    assert words in result["message"]


@pytest.mark.parametrize(
    ("bug", "family"),
    [("IgnoresTheWindow", "gemma3_text"), ("UpdatesStateInPlace", "qwen3_5_text")],
)
def test_the_long_golden_catches_what_a_load_does_not(bug, family, tmp_path):
    calbin = compiled(write_model(tmp_path / "source", family), tmp_path, "--weights=f32")
    env = {"BERTH_BUG": bug}
    berth("run", calbin, "--tokens", 1, "--max-tokens", 1, "--driver", BROKEN, env=env)
    assert "golden" in refusal("verify", calbin, "--run", "--driver", BROKEN, env=env)


def test_every_bug_is_tried():
    sources = "".join(path.read_text() for path in FOLDER.glob("*_bugs.cc"))
    assert set(re.findall(r"BUG\((\w+)\)", sources)) == {row[0] for row in ROWS} | ALLOWED


def test_every_rule_of_the_guide_is_checked():
    guide = Path("docs/driver-guide.md").read_text()
    cases = berth("conformance", "--driver", "sim:isolate=true", "--list")["cases"]
    cited = {case["rule"] for case in cases} | {row[2] for row in ROWS}
    assert cited == set(re.findall(r"^\| ([A-Z]\d+) \|", guide, re.MULTILINE))


def test_without_fault_injection_recovery_is_unproven():
    status, report = conformance("NoOptionalCalls", "--profile", "core")
    assert (status, report["profiles"], report["recovery"]) == (0, ["core"], "unproven")
    lacking = {case["name"] for case in report["cases"] if case["outcome"] != "PASSED"}
    optional = [case for case in report["cases"] if re.fullmatch(r"F\d|A10|M9|Q10", case["rule"])]
    assert lacking == {case["name"] for case in optional}


def test_a_driver_of_the_first_release_runs_old_models_and_lacks_later_ops():
    cases = "Ops.pool_f32:Ops.convolution_f32:Models.qwen3_q8"
    status, report = conformance("NoOptionalCalls", "--filter", cases)
    assert (status, report["passed"], report["unsupported"]) == (0, 2, 1)
    assert "the chip lacks convolution_f32" in {case["message"] for case in report["cases"]}


def test_an_op_that_a_chip_lacks_is_unsupported_and_not_failed():
    options = ("--driver", "sim:lacks=softmax", "--filter", "Ops.softmax_f32:Ops.reduce_f32:A10")
    outcomes = {case["name"]: case["outcome"] for case in berth("conformance", *options)["cases"]}
    assert outcomes.pop("Ops.softmax_f32") == "UNSUPPORTED"
    assert list(outcomes.values()) == ["PASSED"] * 3


def test_a_driver_that_ran_no_program_does_not_conform():
    status, report = conformance("NoOps")
    assert (status, report["failed"], report["conforms"]) == (1, 0, False)
    assert report["passed"] > 0
    assert "ran no program" in report["verdict"]


def test_the_run_goes_on_after_a_crash_and_says_how_to_repeat_it(tmp_path):
    junit = tmp_path / "report.xml"
    _, report = conformance("CrashesOnAnUnknownChip", "--filter", "abi-A4", "--junit", junit)
    (failure,) = [case for case in report["cases"] if case["outcome"] == "FAILED"]
    assert report["cases"][-1]["outcome"] == "PASSED"
    assert "never crashes" in failure["rule_text"]

    again = shlex.split(failure["repeat"])[1:]
    result = invoke(*again, env={"BERTH_BUG": "CrashesOnAnUnknownChip"})
    assert (result.returncode, failure["repeat"] in result.stdout) == (1, True)
    fixed = berth(*again)
    assert (fixed["passed"], fixed["conforms"]) == (1, False)

    suite = ElementTree.parse(junit).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(report["cases"])), "1")
    (failed,) = suite.findall("testcase[failure]")
    assert f"{failed.get('classname')}.{failed.get('name')}" == failure["name"]


def test_a_driver_that_cannot_open_fails_once(tmp_path):
    junit = tmp_path / "report.xml"
    result = invoke("conformance", "--driver", './no <such> "driver".so', "--junit", junit)
    assert (result.returncode, result.stdout.count("FAILED")) == (1, 1)
    assert '<such> "driver"' in ElementTree.parse(junit).find(".//failure").get("message")


def test_wrong_arguments_are_not_blamed_on_the_driver():
    assert "--driver is required" in refusal("conformance", status=2)
    assert "no case matches" in refusal("conformance", "--driver", "sim", "--filter", "Nothing")
    assert "gone.calbin" in refusal("conformance", "--driver", "sim", "--model", "gone.calbin")
