"""A test double of kubelet, for what a real one cannot be made to do. See also tests/root."""

import importlib
import queue
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
from grpc_tools import protoc

from tests.harness import Server

with tempfile.TemporaryDirectory() as _stubs:
    _outputs = [f"--python_out={_stubs}", f"--grpc_python_out={_stubs}"]
    assert (
        protoc.main(["", "-Iproto", *_outputs, "device_plugin.proto", "pod_resources.proto"]) == 0
    )
    sys.path.append(_stubs)
    plugin, plugin_rpc, resources, resources_rpc = (
        importlib.import_module(name + suffix)
        for name in ("device_plugin", "pod_resources")
        for suffix in ("_pb2", "_pb2_grpc")
    )


class Kubelet:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.pods = {}
        self.health = {}
        self.registrations = queue.Queue()
        self._server = grpc.server(ThreadPoolExecutor(4))
        plugin_rpc.add_RegistrationServicer_to_server(self, self._server)
        resources_rpc.add_PodResourcesListerServicer_to_server(self, self._server)
        for name in ("device-plugins", "pod-resources"):
            (self.folder / name).mkdir()
            self._server.add_insecure_port(f"unix:{self.folder}/{name}/kubelet.sock")
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def serve(self, *options):
        """A server that has registered."""
        folders = ("--kubelet-dir", self.folder, "--state-dir", self.folder / "state")
        server = Server("--kubelet", *folders, *options)
        self.registrations.get(timeout=60)
        return server

    def allocate(self, *ids):
        """The address of the container's socket, as the host sees it."""
        request = plugin.Selections(containers=[plugin.Selection(ids=ids)])
        [self.grant] = self.plugin.Allocate(request).containers
        return f"unix:{self.grant.mounts[0].host_path}/berth.sock"

    def Register(self, request, _):
        target = f"unix:{self.folder}/device-plugins/{request.endpoint}"
        channel = grpc.insecure_channel(target, [("grpc.use_local_subchannel_pool", 1)])
        self.plugin = plugin_rpc.DevicePluginStub(channel)
        self.stream = self.plugin.ListAndWatch(plugin.Nothing())
        threading.Thread(target=self._watch, args=(self.stream,), daemon=True).start()
        self.registrations.put(request)
        return plugin.Nothing()

    def _watch(self, stream):
        with suppress(grpc.RpcError):
            for message in stream:
                self.health = {one.id: one.health == "Healthy" for one in message.devices}

    def List(self, *_):
        answer = resources.PodList()
        for name, ids in list(self.pods.items()):
            container = answer.pods.add(name=name, space="team").containers.add()
            container.devices.add(resource_name="berth.local/sim", ids=ids)
        return answer
