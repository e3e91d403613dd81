import itertools
import time
from collections.abc import Iterator

import grpc

import berth.berth_pb2 as api
import berth.berth_pb2_grpc as stubs

_RETRY_SECONDS = 0.1
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A node that vanishes without closing its connections is found out.
    ("grpc.keepalive_time_ms", 300_000),
]


class Client:
    """Calls one or more servers that have the same models.

    An address is `unix:PATH` or `HOST:PORT`. Without `credentials`, there is no TLS.
    """

    def __init__(
        self,
        *addresses: str,
        token: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
        resume_seconds: float = 30,
    ) -> None:
        if not addresses:
            raise ValueError("a client needs at least one address")
        self._channels = [
            grpc.secure_channel(address, credentials, _OPTIONS)
            if credentials
            else grpc.insecure_channel(address, _OPTIONS)
            for address in addresses
        ]
        self._resume_seconds = resume_seconds
        self._current = 0
        #: The generated stub of each address, for all other calls. Pass them `metadata`.
        self.stubs = [stubs.BerthStub(channel) for channel in self._channels]
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def generate(self, request: api.GenerateRequest) -> Iterator[api.GenerateResponse]:
        """Streams an answer. If its server goes, it goes on at the next address that can take it.

        Raises the last `grpc.RpcError` once none has for `resume_seconds`.
        """
        rest = api.GenerateRequest()
        rest.CopyFrom(request)
        give_up_at = None
        is_whole = False
        for turn in itertools.count(self._current):
            index = turn % len(self.stubs)
            call = self.stubs[index].Generate(rest, metadata=self.metadata)
            try:
                for part in call:
                    self._current, give_up_at = index, None
                    if part.HasField("start") and not rest.HasField("resume"):
                        rest.resume.CopyFrom(part.start)
                    rest.resume.tokens.extend(part.tokens)
                    is_whole = bool(part.finish_reason)
                    yield part
                return
            except grpc.RpcError as error:
                # The error is the call itself, and its traceback leads back here. That cycle would
                # keep calls until Python exits, when gRPC's finalizer can wait for a dead thread.
                error.__traceback__ = None
                if is_whole:
                    return
                give_up_at = give_up_at or time.monotonic() + self._resume_seconds
                if not _may_go_on(rest, error.code()) or time.monotonic() >= give_up_at:
                    raise
            finally:
                call.cancel()
            time.sleep(_RETRY_SECONDS / len(self.stubs))


def _may_go_on(request: api.GenerateRequest, code: grpc.StatusCode) -> bool:
    is_gone = code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
    if not request.resume.tokens:
        return is_gone
    # Another node may have the model with the right digest, where this one has not.
    lacks_model = code in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.FAILED_PRECONDITION)
    # A server of the first release names no digest, and cannot resume.
    return bool(request.resume.digest) and (is_gone or lacks_model)
