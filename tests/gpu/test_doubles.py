"""A driver's silence on a double means something only if the double can object."""

import ctypes as c
import subprocess
import sys
import threading

import pytest

from tests.gpu.conftest import DOUBLES

VERSIONS = {"DevicePrimaryCtxRetain": 7000, "DevicePrimaryCtxRelease": 11000, "CtxSetCurrent": 4000}
VERSIONS |= {
    "MemAlloc": 3020,
    "MemcpyHtoDAsync": 3020,
    "MemcpyDtoHAsync": 3020,
    "MemHostAlloc": 2020,
}
VERSIONS |= {"StreamBeginCapture": 10010, "StreamEndCapture": 10000, "LaunchKernel": 4000}
VERSIONS |= {"GraphInstantiateWithFlags": 11040, "GraphLaunch": 10000, "StreamDestroy": 4000}


class Cuda:
    """A copy of the library with a state of its own, a context and a stream."""

    def __init__(self, folder):
        copy = folder / "libcuda.so"
        copy.write_bytes((DOUBLES / "libcuda_double.so").read_bytes())
        self.library = c.CDLL(str(copy))
        assert self("Init", 0) == 0
        assert self("CtxSetCurrent", self.new("DevicePrimaryCtxRetain", 0)) == 0
        self.stream = self.new("StreamCreate", 1)

    def __call__(self, name, *arguments):
        found = c.c_void_p()
        self.library.cuGetProcAddress_v2(
            f"cu{name}".encode(), c.byref(found), VERSIONS.get(name, 2000), 0, None
        )
        words = [c.c_void_p(word) if isinstance(word, int) else word for word in arguments]
        return c.CFUNCTYPE(c.c_int)(found.value)(*words)

    def new(self, name, *arguments):
        result = c.c_void_p()
        assert self(name, c.byref(result), *arguments) == 0
        return result.value

    def gather(self):
        return self.new(
            "ModuleGetFunction", self.new("ModuleLoadData", b"\x50\xed\x55\xba"), b"Gather_kF32"
        )

    def count_at(self, kernel, address):
        """Launches a kernel with no work, which adds 5 to the word at the address."""
        arguments = (c.c_uint64 * 16)(*[0] * 9, address, 5 << 32)
        result = self(
            "LaunchKernel",
            kernel,
            1,
            1,
            1,
            128,
            1,
            1,
            0,
            self.stream,
            c.byref(c.pointer(arguments)),
            0,
        )
        arguments[9] = 0
        return result


@pytest.fixture
def cuda(controls):
    return Cuda(controls)


def test_a_context_is_current_on_one_thread_and_owns_its_objects(cuda):
    results = []
    thread = threading.Thread(target=lambda: results.append(cuda("StreamSynchronize", cuda.stream)))
    thread.start()
    thread.join()
    assert results == [201]
    cuda("CtxSetCurrent", cuda.new("DevicePrimaryCtxRetain", 1))
    assert cuda("StreamSynchronize", cuda.stream) == 400


def test_objects_must_be_alive_and_be_destroyed(cuda, controls):
    assert [cuda("StreamDestroy", cuda.stream) for _ in range(2)] == [0, 400]
    cuda.new("MemAlloc", 4)
    cuda("DevicePrimaryCtxRelease", 0)
    assert "outlive" in (controls / "violations").read_text()


def test_a_copy_needs_pinned_memory_and_happens_only_when_it_is_waited_for(cuda):
    device, host = cuda.new("MemAlloc", 4), cuda.new("MemHostAlloc", 4, 0)
    assert cuda("MemcpyHtoDAsync", device, b"abcd", 4, cuda.stream) == 1
    word = c.c_int.from_address(host)
    word.value = 0
    assert cuda("MemcpyDtoHAsync", host, device, 4, cuda.stream) == 0 and word.value == 0
    assert cuda("StreamSynchronize", cuda.stream) == 0 and word.value == -1


def test_a_capture_bars_allocations_and_bakes_its_arguments(cuda):
    kernel, host, graph = cuda.gather(), cuda.new("MemHostAlloc", 4, 0), c.c_void_p()
    cuda("StreamBeginCapture", cuda.stream, 1)
    assert cuda("MemAlloc", c.byref(c.c_void_p()), 4) == 900
    assert cuda("StreamEndCapture", cuda.stream, c.byref(graph)) == 901

    cuda("StreamBeginCapture", cuda.stream, 1)
    cuda.count_at(kernel, host)
    assert cuda("StreamEndCapture", cuda.stream, c.byref(graph)) == 0
    executable = cuda.new("GraphInstantiateWithFlags", graph, 0)
    assert [cuda("GraphLaunch", executable, cuda.stream) for _ in range(2)] == [0, 0]
    assert cuda("StreamSynchronize", cuda.stream) == 0
    assert c.c_int.from_address(host).value == -1 + 2 * 5


@pytest.mark.parametrize(("offset", "error"), [(8, 700), (2, 716)])
def test_a_kernels_fault_is_sticky(offset, error, cuda):
    assert cuda.count_at(cuda.gather(), cuda.new("MemAlloc", 8) + offset) == 0
    assert cuda("StreamSynchronize", cuda.stream) == error
    assert cuda("DevicePrimaryCtxRetain", c.byref(c.c_void_p()), 1) == error


METAL = f"""
import ctypes as c
metal = c.CDLL("{DOUBLES}/libmetal_double.so")
metal.sel_registerName.restype = c.c_void_p
def send(receiver, name, *words):
    selector = metal.sel_registerName(name.encode())
    return metal.objc_msgSend(*map(c.c_void_p, [receiver, selector, *words]))
device = send(metal.MTLCopyAllDevices(), "objectAtIndex:", 0)
options = send(metal.objc_getClass(b"MTLCompileOptions"), "new")
pool = metal.objc_autoreleasePoolPush()
commands = send(send(device, "newCommandQueue"), "commandBuffer")
encoder = send(commands, "computeCommandEncoderWithDispatchType:", 1)
"""
END = "send(encoder, 'endEncoding'); metal.objc_autoreleasePoolPop(pool); "


@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        ("send(commands, 'commit')", "open encoder"),
        ("send(encoder, 'setThreadgroupMemoryLength:atIndex:', 8, 0)", "multiple of 16"),
        (END + "send(commands, 'status')", "after its last release"),
        (END + "send(device, 'name')", "no pool"),
        (
            "send(device, 'newLibraryWithSource:options:error:', 0, options)",
            "fast maths",
        ),
    ],
)
def test_metal_ends_a_process_that_breaks_a_rule(mistake, rule):
    result = subprocess.run([sys.executable, "-c", METAL + mistake], capture_output=True, text=True)
    assert result.returncode != 0 and rule in result.stderr
