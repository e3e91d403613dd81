"""Generates the stubs from berth.proto while the package is built."""

from importlib.metadata import version

from grpc_tools import protoc
from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithStubs(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        outputs = [f"--{kind}_out={self.build_lib}" for kind in ("python", "pyi", "grpc_python")]
        if protoc.main(["protoc", "-I.", *outputs, "berth/berth.proto"]) != 0:
            raise RuntimeError("protoc failed")


setup(
    cmdclass={"build_py": BuildWithStubs},
    install_requires=[f"{name}>={version(name)}" for name in ("grpcio", "protobuf")],
)
