"""Renders each *.jinja of a folder with Berth and with transformers, and compares the texts."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

from tests.templates.conversations import CONVERSATIONS, Json

DEFAULTS = {
    "tools": None,
    "documents": None,
    "add_generation_prompt": True,
    "bos_token": "<s>",
    "eos_token": "</s>",
    # FireFunction's template fails without these two.
    "functions": '[{"name": "get_tide"}]',
    "datetime": "1 May 2024",
}


@dataclass
class Result:
    conversation: str
    expected: str | None  # None where transformers fails.
    actual: str | None
    error: str | None

    def difference(self) -> str | None:
        if self.expected is None or self.expected == self.actual:
            return None
        if self.actual is None:
            return f"{self.conversation}: {self.error}"
        start = max(len(os.path.commonprefix([self.expected, self.actual])) - 20, 0)
        wanted, got = (text[start : start + 80] for text in (self.expected, self.actual))
        return f"{self.conversation}: transformers has {wanted!r}, and Berth has {got!r}"


def by_transformers(template: str, variables: Json) -> str | None:
    others = {name: value for name, value in variables.items() if name != "messages"}
    try:
        texts, _ = render_jinja_template([variables["messages"]], chat_template=template, **others)
    except Exception:  # A template can raise any of Python's errors.
        return None
    return str(texts[0])


def compare(template: str, conversations: dict[str, Json] = CONVERSATIONS) -> list[Result]:
    jobs = [DEFAULTS | conversation for conversation in conversations.values()]
    lines = "".join(json.dumps({"template": template, "variables": job}) + "\n" for job in jobs)
    output = subprocess.check_output("tests/templates/render", input=lines.encode())
    answers = map(json.loads, output.splitlines())
    return [
        Result(name, by_transformers(template, job), answer.get("text"), answer.get("error"))
        for name, job, answer in zip(conversations, jobs, answers, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = os.environ.get("BUILD_WORKING_DIRECTORY", ".") / parser.parse_args().folder
    paths = sorted(folder.glob("*.jinja"))
    if not paths:
        parser.error(f"{folder} has no *.jinja")
    agreed = compared = 0
    for path in paths:
        results = compare(path.read_text())
        differences = [text for result in results if (text := result.difference())]
        count = sum(result.expected is not None for result in results)
        verdict = "DIFFERS" if differences else "agrees" if count else "UNTESTED"
        print(f"{verdict:9} {path.name}: transformers renders {count} of {len(results)}")
        for text in differences:
            print(f"          {text}")
        agreed += verdict == "agrees"
        compared += count
    print(f"{agreed} of {len(paths)} templates agree, over {compared} renderings.")
    return 0 if agreed == len(paths) else 1


if __name__ == "__main__":
    sys.exit(main())
