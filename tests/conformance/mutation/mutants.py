"""Small changes to C source, made by rule."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tree_sitter_c
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_c.language()))
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


@dataclass(frozen=True)
class Mutant:
    file: str
    # "function: kind: code". It does not change when other lines do.
    name: str
    source: bytes


def text(node: Node) -> str:
    return " ".join((node.text or b"").decode().split())


def field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child is not None, f"{text(node)} has no {name}"
    return child


def descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from descendants(child)


def name_of(function: Node) -> str:
    declarator = field(function, "declarator")
    return next(text(node) for node in descendants(declarator) if node.type == "identifier")


def changes(node: Node, returns_status: set[str]) -> Iterator[tuple[str, Node, str]]:
    """Each is a kind, the node to replace, and its replacement."""
    if node.type == "if_statement" and node.child_by_field_name("alternative") is None:
        yield "drop the check", field(node, "condition"), "(0)"
    if node.type == "binary_expression":
        left, operator, right = (field(node, part) for part in ("left", "operator", "right"))
        if text(operator) in OPPOSITES:
            yield "flip", node, f"{text(left)} {OPPOSITES[text(operator)]} {text(right)}"
        if text(operator) in ("||", "&&"):
            # In a chain, the nested operator has the terms on the left.
            is_chain = left.type == node.type and text(field(left, "operator")) == text(operator)
            for term in [right] if is_chain else [left, right]:
                yield "drop the term", term, "0" if text(operator) == "||" else "1"
    if node.type == "call_expression" and text(field(node, "function")) in returns_status:
        is_used = node.parent is not None and node.parent.type != "expression_statement"
        if is_used:
            yield "ignore the status", node, f"({text(node)}, BERTH_OK)"
    if node.type == "expression_statement" and not re.match(r"\(void\)\w+[,;]", text(node)):
        yield "skip", node, ";"


def mutants_of(folder: Path) -> list[Mutant]:
    sources = {path.name: path.read_bytes() for path in sorted(folder.glob("*.c"))}
    functions = [
        (file, node)
        for file, source in sources.items()
        for node in PARSER.parse(source).root_node.children
        if node.type == "function_definition"
    ]
    returns_status = {
        name_of(node) for _, node in functions if text(field(node, "type")) == "berth_status"
    }
    mutants = []
    seen: Counter[str] = Counter()
    for file, function in functions:
        for node in descendants(field(function, "body")):
            for kind, old, new in changes(node, returns_status):
                name = f"{name_of(function)}: {kind}: {text(old)[:70].rstrip()}"
                seen[name] += 1
                source = sources[file]
                mutants.append(
                    Mutant(
                        file,
                        name if seen[name] == 1 else f"{name} ({seen[name]})",
                        source[: old.start_byte] + new.encode() + source[old.end_byte :],
                    )
                )
    return mutants
