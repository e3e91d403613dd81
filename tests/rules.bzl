"""Runs pytest as a Bazel test."""

def pytest(name, data = [], timeout = "long"):
    """Tests all of the package's Python files together, so that PyTorch loads once.

    Args:
      name: the test's name.
      data: further files that the tests need.
      timeout: Bazel's word for how long they may take.
    """
    native.sh_test(
        name = name,
        srcs = ["//tests:python.sh"],
        args = ["-m", "pytest", "-q", "-rs", "-pno:cacheprovider", "-ofaulthandler_timeout=400", native.package_name()],
        data = native.glob(["*.py"]) + ["//tests:support"] + data,
        timeout = timeout,
        # Models are downloaded into the user's cache.
        local = True,
    )
