"""Builds each mutant of the example driver, and runs the conformance suite on it.

It fails if the suite passes a mutant that survivors.txt does not explain.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.conformance.mutation.mutants import Mutant, mutants_of
from tests.harness import berth, invoke

TOY = Path("examples/toy_driver")
SURVIVORS = Path(__file__).with_name("survivors.txt")
COMPILER = Path("../toolchain/x86_64-conda-linux-gnu-gcc").absolute()
# A race or an overrun may change no result. So what passes plainly is tried under these too.
SANITIZERS = {"address": "libasan.so", "thread": "libtsan.so"}
# The ops that the toy lacks only take time. Their refusal is among the core cases.
CASES = (
    "Abi:Memory:Queues:Chips:Reset:Faults:Ops.*matmul_f*:Ops.*_matmul:Ops.*elementwise*:Ops.[CFLR]*"
)
SURVIVED = "survived"
UNCHANGED = Mutant("driver.c", "no change", (TOY / "driver.c").read_bytes())


def explained() -> set[str]:
    lines = SURVIVORS.read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


class Laboratory:
    """Tries mutants. Its methods may run on several threads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "berth").mkdir()
        shutil.copy("abi/berth_driver.h", folder / "berth")
        assert invoke(TOY / "compile.py", folder / "model", program="python").returncode == 0
        berth("pack", folder / "model/manifest.json", "-o", folder / "toy.calbin")
        for sanitizer in ["", *SANITIZERS]:
            for source in TOY.glob("*.c"):
                self.compile(sanitizer, "-c", source, "-o", folder / f"{source.name}.{sanitizer}.o")

    def compile(self, sanitizer: str, *arguments: object) -> None:
        options = ["-std=c11", "-O1", "-w", "-fPIC", "-pthread", f"-I{self.folder}", f"-I{TOY}"]
        options += [f"-fsanitize={sanitizer}"] if sanitizer else []
        result = invoke(*options, "-fvisibility=hidden", *arguments, program=COMPILER)
        assert result.returncode == 0, result.stderr

    def build(self, mutant: Mutant, sanitizer: str, folder: Path) -> Path:
        (folder / mutant.file).write_bytes(mutant.source)
        others = [
            self.folder / f"{source.name}.{sanitizer}.o"
            for source in TOY.glob("*.c")
            if source.name != mutant.file
        ]
        self.compile(sanitizer, "-shared", folder / mutant.file, *others, "-o", folder / "toy.so")
        return folder / "toy.so"

    def broken_rule(self, driver: Path, sanitizer: str) -> str | None:
        env = {"ASAN_OPTIONS": "allocator_may_return_null=1:quarantine_size_mb=8"}
        env["TSAN_OPTIONS"] = "allocator_may_return_null=1:halt_on_error=1"
        if sanitizer:
            library = invoke(f"-print-file-name={SANITIZERS[sanitizer]}", program=COMPILER)
            env["LD_PRELOAD"] = library.stdout.strip()
        # A sanitizer ends a process whose memory is limited.
        cases = CASES + ("-Memory.IsRefusedIfTheHostHasNone" if sanitizer else "")
        subject = ("--driver", driver, "--model", self.folder / "toy.calbin", "--filter", cases)
        options = ("--fail-fast", "--json", "--timeout", 60 if sanitizer else 10)
        result = invoke(*subject, *options, program="berth-conformance", env=env)
        assert result.stdout, result.stderr
        results = json.loads(result.stdout)["cases"]
        if failed := [case for case in results if case["outcome"] == "FAILED"]:
            return f"{failed[0]['rule']}: {failed[0]['name']}: {failed[0]['message']}"
        return None

    def verdict(self, mutant: Mutant, sanitizers: bool = True) -> str:
        """SURVIVED, or else how it was caught."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for sanitizer in ["", *(SANITIZERS if sanitizers else [])]:
                if rule := self.broken_rule(self.build(mutant, sanitizer, Path(folder)), sanitizer):
                    return f"{sanitizer} sanitizer: {rule}" if sanitizer else rule
        return SURVIVED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=Path, help="try only the mutants in this file")
    parser.add_argument("--plain", action="store_true", help="use no sanitizer")
    parser.add_argument("--jobs", type=int, default=6)
    arguments = parser.parse_args()
    mutants = mutants_of(TOY)
    if arguments.names:
        names = set(arguments.names.read_text().splitlines())
        mutants = [mutant for mutant in mutants if mutant.name in names]
    # If the unchanged driver fails under this load, a catch proves nothing.
    for place in reversed(range(0, len(mutants), 100)):
        mutants.insert(place, UNCHANGED)
    counts: Counter[str] = Counter()
    unexplained = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        laboratory = Laboratory(Path(folder))
        verdicts = pool.map(lambda one: laboratory.verdict(one, not arguments.plain), mutants)
        for mutant, verdict in zip(mutants, verdicts, strict=True):
            print(f"{mutant.name}\t{verdict[:200]}", flush=True)
            if mutant is UNCHANGED:
                assert verdict == SURVIVED, verdict
                continue
            counts[verdict.split(":")[0]] += 1
            if verdict == SURVIVED and mutant.name not in explained():
                unexplained.append(mutant.name)
    print(f"{counts.total()} mutants: {dict(sorted(counts.items()))}")
    if unexplained:
        sys.exit("These survived, and survivors.txt does not say why:\n" + "\n".join(unexplained))


if __name__ == "__main__":
    main()
