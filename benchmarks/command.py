"""Runs programs that print JSON."""

import json
import os
import subprocess
from typing import Any


def json_of(*command: object, env: dict[str, str] | None = None, quiet: bool = False) -> Any:
    words = [str(word) for word in command]
    errors = subprocess.DEVNULL if quiet else None
    return json.loads(subprocess.check_output(words, env=os.environ | (env or {}), stderr=errors))


def berth(*arguments: object, env: dict[str, str] | None = None) -> Any:
    return json_of("berth", *arguments, "--json", env=env)
