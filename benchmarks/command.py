"""Runs programs that print JSON."""

import json
import subprocess
from typing import Any


def json_of(*command: object) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in command]))


def berth(*arguments: object) -> Any:
    return json_of("berth", *arguments, "--json")
