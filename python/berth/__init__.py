"""A client for Berth. `api` has the messages of berth.proto."""

import berth.berth_pb2 as api
from berth.client import Client

__all__ = ["Client", "api"]
