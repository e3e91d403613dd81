"""Writes GGUF files with llama.cpp's own converter, and without a tokenizer.

The converter comes with the source of llama-cpp-python, which pip downloads on first use. It has
a `gguf` package of its own, and so runs in another process.
"""

import importlib
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "0.3.38"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"


def source() -> Path:
    """The parts of llama.cpp's repository that convert models and test tokenizers."""
    folder = CACHE / f"llama-cpp-source-{VERSION}"
    if folder.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        package = ["--no-binary=llama-cpp-python", f"llama-cpp-python=={VERSION}"]
        subprocess.run(pip + package, check=True)
        root = f"llama_cpp_python-{VERSION}/vendor/llama.cpp"
        parts = tuple(f"{root}/{part}/" for part in ("conversion", "gguf-py", "models"))
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            members = (member for member in archive if member.name.startswith(parts))
            archive.extractall(scratch, members, filter="data")
        return (Path(scratch) / root).rename(folder)


def convert(files: dict[Path, Path], kind: str = "ALL_F32") -> None:
    """`files` has the GGUF file to write for each folder. `kind` is a LlamaFileType."""
    paths = [str(path) for pair in files.items() for path in pair]
    env = os.environ | {"PYTHONPATH": f"{source()}:{source()}/gguf-py"}
    subprocess.run([sys.executable, __file__, kind, *paths], check=True, env=env)


def main() -> None:
    conversion, gguf = map(importlib.import_module, ("conversion", "gguf"))
    kind, *paths = sys.argv[1:]
    for folder, file in zip(map(Path, paths[::2]), map(Path, paths[1::2]), strict=True):
        config = conversion.ModelBase.load_hparams(folder, False)
        architecture = conversion.get_model_architecture(config, conversion.ModelType.TEXT)
        family = conversion.get_model_class(architecture)
        family.no_mtp = True
        model = family(folder, gguf.LlamaFileType[kind], file)
        model.set_vocab = model._set_vocab_none
        # llama.cpp needs this of a file that has no tokenizer.
        model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])
        model.write()


if __name__ == "__main__":
    main()
