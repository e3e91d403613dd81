"""Conversations that take a chat template through its branches."""

from typing import Any

Json = dict[str, Any]


def tool(name: str, description: str, required: list[str], **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def call(identifier: str, name: str, **arguments: Any) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": identifier, "type": "function", "function": function}


def say(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


TIDE = tool(
    "get_tide",
    'The tide at a port\'s <quay>, & "when".',
    ["port"],
    port={"type": "string", "description": "Its name, such as Tromsø"},
    unit={"type": "string", "description": "Of the height", "enum": ["m", "ft"], "default": "m"},
)
BOOK = tool(
    "book_berth",
    "Books a berth.\nIt may fail.",
    ["length", "crew"],
    length={"type": "number", "description": "In metres", "minimum": 0.5},
    nights={"type": "integer", "description": "How long", "nullable": True},
    power={"type": "boolean", "description": "Shore power"},
    crew={"type": "array", "description": "Names", "items": {"type": "string"}},
    owner={
        "type": "object",
        "description": "Who pays",
        "properties": {"name": {"type": "string", "description": "In full"}},
        "required": ["name"],
    },
)
LOOSE = tool(
    "log",
    "Writes to the log.",
    [],
    level={"type": ["string", "null"], "description": "Optional"},
    entry={"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "number"}}]},
    rows={"type": "array", "items": {"type": "object", "properties": {"at": {"type": "number"}}}},
)

SYSTEM = say("system", " You are a harbour master.\n")
ASK = say("user", "\nWhen's high tide in Tromsø? 🌊 ")
AGAIN = say("user", 'And "tomorrow"?\tC:\\tides')
TIDE_CALL = call("call00001", "get_tide", port="Tromsø", unit="m")
BOOK_CALL = call(
    "call00002", "book_berth", length=9.5, power=True, crew=["Ån", "O'Neil"], owner={"name": None}
)
TIDE_RESULT = say("tool", '{"height": 2.5}', tool_call_id="call00001", name="get_tide")
BOOK_RESULT = say("tool", "Berth 12", tool_call_id="call00002", name="book_berth")
ANSWER = say("assistant", "At noon. ")
THOUGHT = say("assistant", "At noon.", reasoning_content="\nLook it up.\n", thinking="Look it up.")
INLINE_THOUGHT = say("assistant", "<think>\nLook it up.\n</think>\n\nAt noon.")
CALLS_ONE = say("assistant", "", tool_calls=[TIDE_CALL])
CALLS_TWO = say("assistant", "One moment.", tool_calls=[TIDE_CALL, BOOK_CALL])
THINKS_AND_CALLS = say("assistant", "", tool_calls=[BOOK_CALL], reasoning_content="Book it.")
TOOLS = [TIDE, BOOK]

CONVERSATIONS: dict[str, Json] = {
    "one question": {"messages": [ASK]},
    "system prompt": {"messages": [SYSTEM, ASK]},
    "several turns": {"messages": [SYSTEM, ASK, ANSWER, AGAIN, ANSWER, ASK]},
    "finished": {"messages": [ASK, ANSWER], "add_generation_prompt": False},
    "late system prompt": {"messages": [ASK, ANSWER, SYSTEM, AGAIN]},
    "empty message": {"messages": [say("system", ""), say("user", "")]},
    "content in parts": {"messages": [say("user", [{"type": "text", "text": "Ahoy"}] * 2)]},
    "reasoning apart": {"messages": [ASK, THOUGHT, AGAIN]},
    "reasoning last": {"messages": [ASK, THOUGHT], "add_generation_prompt": False},
    "reasoning inline": {"messages": [ASK, INLINE_THOUGHT, AGAIN]},
    "thinking on": {"messages": [SYSTEM, ASK], "enable_thinking": True, "thinking": True},
    "thinking off": {"messages": [ASK], "enable_thinking": False, "reasoning_effort": "low"},
    "tools offered": {"messages": [ASK], "tools": TOOLS},
    "tools and system prompt": {"messages": [SYSTEM, ASK], "tools": TOOLS},
    "loose schemas": {"messages": [ASK], "tools": [LOOSE]},
    "one call": {"messages": [SYSTEM, ASK, CALLS_ONE, TIDE_RESULT], "tools": [TIDE]},
    "call without content": {
        "messages": [ASK, CALLS_ONE | {"content": None}, TIDE_RESULT],
        "tools": [TIDE],
    },
    "two calls": {"messages": [ASK, CALLS_TWO, TIDE_RESULT, BOOK_RESULT], "tools": TOOLS},
    "reasoned call": {
        "messages": [SYSTEM, ASK, THINKS_AND_CALLS, BOOK_RESULT, THOUGHT, AGAIN],
        "tools": TOOLS,
    },
    "documents": {"messages": [ASK], "documents": [{"title": "Tides", "text": "Twice a day."}]},
}
