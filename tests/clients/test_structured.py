"""A model of random weights writes JSON that jsonschema accepts, for random schemas."""

import json
import random

import jsonschema
import openai
import pytest

from tests.clients.chat_models import client_of, post

NAMES = ["a", "ab", "id", "é", 'q"', "", "a/b", "\n"]
CONSTANTS = [None, True, 0, 1, 12, -1.5, "", "a", "ab\\", "😀", [1], {"k": None}]
PATTERNS = [r"^[a-f]{2,4}$", r"^(x|yé)+\d?$", r'^[^a-z\s]"\\.$', r"^\w\W-\S{0,3}$", r"^a|b$"]
FORMATS = ["date", "time", "date-time", "uuid", "ipv4", "email"]


def sometimes(rng, **keywords):
    return {name: value for name, value in keywords.items() if rng.random() < 0.6}


def number(rng):
    scale = rng.choice([0.001, 1, 1, 1e6])
    low = round(rng.uniform(-50, 50), rng.randint(0, 3)) * scale
    high = low + rng.choice([0.01, 3, 500]) * scale
    lower, upper = rng.choice([("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")])
    kind = rng.choice(["number", "integer"]) if high - low > 2 else "number"
    return {"type": kind} | sometimes(rng, **{lower: low, upper: high})


def string(rng):
    lengths = sometimes(rng, minLength=rng.randint(0, 3), maxLength=rng.randint(3, 6))
    kinds = [lengths, lengths, {"pattern": rng.choice(PATTERNS)}, {"format": rng.choice(FORMATS)}]
    return {"type": rng.choice(["string", ["string", "null"]])} | rng.choice(kinds)


def array(rng, depth):
    prefix = [schema(rng, depth) for _ in range(rng.randint(1, 2))]
    lengths = sometimes(rng, minItems=rng.randint(0, 2), maxItems=rng.randint(2, 3))
    return (
        {"type": "array", "items": schema(rng, depth)}
        | lengths
        | sometimes(rng, prefixItems=prefix)
    )


def record(rng, depth):
    names = rng.sample(NAMES, rng.randint(0, 4))
    properties = {name: schema(rng, depth) for name in names[1:]}
    others = schema(rng, depth) if names else False
    required = [name for name in names if rng.random() < 0.5]
    keywords = sometimes(rng, required=required, additionalProperties=others)
    return {"type": "object", "properties": properties} | keywords


def tagged(rng, depth):
    def option(tag):
        properties = {"kind": {"const": tag}, "value": schema(rng, depth)}
        return {"type": "object", "properties": properties, "required": ["kind"]}

    return {"oneOf": [option("a"), option("b"), {"type": "null"}]}


def schema(rng, depth):
    leaves = [
        lambda: number(rng),
        lambda: string(rng),
        lambda: {"type": ["boolean", "null"]},
        lambda: {"enum": rng.sample(CONSTANTS, 4)},
        lambda: {"$ref": "#/$defs/chain"},
    ]
    branches = [
        lambda: array(rng, depth - 1),
        lambda: record(rng, depth - 1),
        lambda: record(rng, depth - 1),
        lambda: tagged(rng, depth - 1),
        lambda: {"anyOf": [schema(rng, depth - 1), schema(rng, depth - 1)]},
    ]
    return rng.choice(leaves + branches * depth)()


def answers(server, response_format, count, seed):
    """Tokens that close things get a bias, so that even random weights come to an end."""
    closers = [post(server, "/tokenize", model="bare", prompt=text)["tokens"][-1] for text in '"]}']
    choices = client_of(server).chat.completions.create(
        model="bare",
        messages=[{"role": "user", "content": "Go"}],
        response_format=response_format,
        logit_bias=dict(zip(closers, [7, 3, 3], strict=True)),
        temperature=2,
        n=count,
        seed=seed,
    )
    assert {choice.finish_reason for choice in choices.choices} == {"stop"}
    return [choice.message.content for choice in choices.choices]


def with_schema(given):
    return {"type": "json_schema", "json_schema": {"name": "any", "schema": given}}


def test_every_answer_is_valid_under_its_schema(tiny):
    chain = {"type": "object", "properties": {"next": {"$ref": "#/$defs/chain"}}}
    texts = []
    for seed in range(150):
        given = schema(random.Random(seed), 3) | {"$defs": {"chain": chain}}
        validator = jsonschema.Draft202012Validator(
            given, format_checker=jsonschema.FormatChecker(["date", "uuid", "ipv4", "email"])
        )
        for text in answers(tiny, with_schema(given), 4, seed):
            assert validator.is_valid(json.loads(text)), (seed, given, text)
            texts.append(text)
    assert len(set(texts)) > 200


def test_any_object(tiny):
    values = [json.loads(text) for text in answers(tiny, {"type": "json_object"}, 16, 1)]
    assert {type(value) for value in values} == {dict}
    assert any(values)


@pytest.mark.parametrize(
    ("given", "words", "code"),
    [
        ({"items": {"multipleOf": 2}}, '"multipleOf" at "#/items"', "unsupported_parameter"),
        ({"uniqueItems": True}, '"uniqueItems"', "unsupported_parameter"),
        ({"type": "float"}, '"type"', None),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "allows no value", None),
        ({"enum": list(range(10_001))}, "more than 10000 values", None),
    ],
)
def test_a_schema_that_is_not_enforced_is_refused(tiny, given, words, code):
    with pytest.raises(openai.BadRequestError) as caught:
        answers(tiny, with_schema(given), 1, 1)
    assert words in caught.value.body["message"]
    assert caught.value.code == code
