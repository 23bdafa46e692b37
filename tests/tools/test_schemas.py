"""The schema compiler, held to `jsonschema`, `re` and Pydantic, with no model.

Walks through a table must be valid and meet no dead end. Natural valid values must be accepted.
"""

import datetime as dt
import enum
import ipaddress
import itertools
import json
import random
import re
import sys
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from command import BIN, ROOT, SCALE
from pydantic import UUID4, AnyUrl, BaseModel, Field, IPvAnyAddress

sys.path.append(str(ROOT / "tools" / "dev" / "bench"))
from grammar_probe import probe, validator_for  # noqa: E402


def text_of(value):
    return json.dumps(value, ensure_ascii=False)


def try_all(cases, form="reply", walks=10):
    """Each case is a schema and some values."""
    requests = [
        {"schema": schema, "form": form, "walks": walks, "seed": seed}
        | {"texts": [text_of(value) for value in values]}
        for seed, (schema, values) in enumerate(cases)
    ]
    return probe(BIN / "grammar_probe", requests)


def check_sound(schema, values, answer):
    validator = validator_for(schema)
    assert answer["dead_ends"] == [], schema
    accepted = itertools.compress(values, answer["accepted"])
    for value in [*map(json.loads, answer["walks"]), *accepted]:
        assert validator.is_valid(value), (schema, value)


def check_exact(cases, form="reply", walks=10):
    """The table accepts just the valid ones of the values, or is refused if there are none."""
    answers = try_all(cases, form, walks)
    for (schema, values), answer in zip(cases, answers, strict=True):
        validator = validator_for(schema)
        valid = [value for value in values if validator.is_valid(value)]
        if "error" in answer:
            assert "no value satisfies" in answer["error"] and valid == [], (schema, answer)
        else:
            assert list(itertools.compress(values, answer["accepted"])) == valid, schema
            check_sound(schema, [], answer)
    assert sum(any(answer.get("accepted", [])) for answer in answers) > len(cases) / 3


class Room(enum.Enum):
    HALL = "hall"
    KITCHEN = "kitchen"
    STUDY = "study"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str
    lives: int = Field(9, ge=0, le=9)


class Dog(BaseModel):
    name: str
    kind: Literal["dog", "puppy"]
    friend: "Dog | None" = None


class Visit(BaseModel):
    id: uuid.UUID
    day: dt.date
    starts: dt.datetime
    lasts: dt.timedelta | None = None
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)
    rooms: set[Room]
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3,5}$")
    minutes: int = Field(gt=0, le=600, multiple_of=15)
    price: Decimal | None = None
    share: float = Field(ge=0, le=1, multiple_of=0.25)
    at: tuple[float, float]
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    page: AnyUrl | None = None
    notes: dict[str, Annotated[str, Field(min_length=1, max_length=40)]] = {}


VISIT = Visit(
    id=uuid.UUID(int=2**127 + 12345),
    day=dt.date(2028, 2, 29),
    starts=dt.datetime(2028, 2, 29, 23, 59, 1, 500, dt.UTC),
    lasts=dt.timedelta(hours=1, minutes=30),
    pets=[Dog(name="Rex", kind="dog", friend=Dog(name="Zoë", kind="puppy")), Cat(name='"Tom"\n')],
    rooms={Room.STUDY, Room.HALL},
    code="AB-1234",
    minutes=45,
    price=Decimal("12.50"),
    share=0.75,
    at=(51.5, -0.12),
    host="2001:db8::ff00:42:8329",
    page="https://example.org/a%20b?c=d#e",
    notes={"für": "später"},
).model_dump(mode="json")


def test_pydantic_models_take_their_own_dumps_and_yield_valid_ones():
    schema = Visit.model_json_schema()
    wrong = [VISIT | {"day": "2027-02-29"}, VISIT | {"rooms": ["hall", "hall"]}]
    check_exact([(schema, [VISIT, *wrong])], walks=0)
    (answer,) = try_all([(schema, [])], walks=60 * SCALE)
    check_sound(schema, [], answer)
    assert len(answer["walks"]) >= 30
    assert all("kind" in pet for text in answer["walks"] for pet in json.loads(text)["pets"])

    sorted_keys = json.loads(json.dumps(VISIT, sort_keys=True))
    sorted_keys["pets"] = [{"kind": pet["kind"]} | pet for pet in sorted_keys["pets"]]
    check_exact([(schema, [VISIT, sorted_keys, *wrong])], "strict", walks=60 * SCALE)


def test_dates_follow_the_calendar():
    days = [
        f"{year:04}-{month:02}-{day:02}"
        for year in (0, 1, 1900, 2000, 2023, 2024, 2100, 9996)
        for month in range(14)
        for day in (0, 1, 19, 28, 29, 30, 31, 32)
    ]
    check_exact([({"format": "date"}, days)], walks=300)


FORMAT_SAMPLES = {
    "date-time": ["2026-12-31T23:59:59.123+05:30", "2026-12-31T24:00:00Z", "2026-12-31T10:00:00"],
    "time": ["07:30:00Z", "07:30:00-08:00", "07:60:00Z", "7:30:00Z"],
    "duration": ["PT5M", "P1Y2M3DT4H5M6S", "P2W", "P", "PT", "5M"],
    "uuid": ["123e4567-e89b-12d3-A456-426614174000", "123e4567e89b12d3a456426614174000"],
    "email": ["first.last+tag@mail.example-one.org", "nobody"],
    "idn-email": ["a@example.org"],
    "hostname": ["localhost", "a-1.example.org", "-a.org", "a..org", "a" * 64],
    "idn-hostname": ["example.org"],
    "ipv4": ["192.0.2.255", "192.0.2.256", "192.0.02.1", "192.0.2"],
    "ipv6": ["::", "::1", "2001:db8::", "1:2:3:4:5:6:7:8", "1::2::3", "1:2:3:4:5:6:7", "12345::"],
    "uri": ["https://u@example.org:8080/a/?b=c#d", "mailto:a@b.org", "file:///tmp", "/a", "a: b"],
    "uri-reference": ["../a?b", "#c", "", "https://example.org", "a b"],
    "uri-template": ["https://example.org/{id}{?a,b}", "{"],
    "json-pointer": ["", "/a~1b/0", "a", "/~"],
    "relative-json-pointer": ["0/a", "10#", "/a"],
    "regex": [r"^[a-z0-9]{3,16}\.txt$", "("],
}


def test_formats_take_their_usual_values_and_yield_valid_ones():
    cases = [({"format": name}, samples) for name, samples in FORMAT_SAMPLES.items()]
    cases.append(({"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}, ["::1", "192.0.2.1", "a"]))
    cases.append(({"type": "string", "format": "RGB", "x-unit": 1, "id": "a"}, ["any", 1]))
    check_exact(cases, walks=60 * SCALE)


def test_pydantics_own_formats_are_enforced():
    class Host(BaseModel):
        id: UUID4
        address: IPvAnyAddress

    (answer,) = try_all([(Host.model_json_schema(), [])], walks=40)
    assert len([Host.model_validate_json(walk) for walk in answer["walks"]]) == 40


def random_regex(draw, depth=0):
    def piece():
        atom = draw.choice(["a", "b", "é", r"\d", r"\W", r"\s", "[^a]", "[a-c1]", ".", '"', r"\\"])
        if depth < 2 and draw.random() < 0.25:
            atom = f"(?:{random_regex(draw, depth + 1)}|{random_regex(draw, depth + 1)})"
        return atom + draw.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "+?"])

    body = "".join(piece() for _ in range(draw.randrange(1, 4 - depth)))
    start = ["", "^", "^", "^(?!a)", "^(?=.*1)"] if depth == 0 else ["", "", "", "", "^"]
    return draw.choice(start) + body + draw.choice(["", "$"] if depth == 0 else [""])


def test_patterns_with_lengths_match_as_python_does():
    draw = random.Random(1)
    cases = []
    for _ in range(200 * SCALE):
        pattern = random_regex(draw)
        schema = {"pattern": pattern, "minLength": draw.choice([0, 0, 2, 4])}
        schema["maxLength"] = schema["minLength"] + draw.choice([0, 1, 3, 50])
        # Whether é is part of a word depends on the validator.
        letters = 'aab1 "\\' + ("" if r"\W" in pattern else "é")
        texts = ["".join(draw.choices(letters, k=draw.randrange(7))) for _ in range(80)]
        cases.append((schema, texts))
    check_exact(cases)


def test_unicode_categories_in_a_pattern():
    schema = {"pattern": r"^\p{Lu}\p{Ll}+$"}
    (answer,) = try_all([(schema, ["Éloïse", "Ωμέγα", "éloïse", "A1"])])
    assert answer["accepted"] == [True, True, False, False]
    assert all(re.fullmatch(r"\w+", json.loads(text)) for text in answer["walks"])


def test_multiples_within_bounds():
    draw = random.Random(2)
    cases = []
    for _ in range(100 * SCALE):
        factor = Decimal(draw.choice(["0.01", "0.25", "0.3", "1", "2.5", "7", "15", "360", "1000"]))
        low = draw.randrange(-40, 40) * factor / 4
        schema = {"type": draw.choice(["integer", "number"]), "multipleOf": float(factor)}
        schema[draw.choice(["minimum", "exclusiveMinimum"])] = float(low)
        schema["maximum"] = float(low + factor * draw.choice([0, 1, 3, 10**6]))
        near = [low + step * factor / 4 for step in range(-6, 30)]
        cases.append((schema, [int(each) if each % 1 == 0 else float(each) for each in near]))
    check_exact(cases)


def test_unique_items_come_in_any_order():
    cases = []
    for least, most in itertools.combinations_with_replacement(range(5), 2):
        for items, values in [
            ({"enum": ["a", "ab", 1, 10]}, ["a", "ab", 1, 10]),
            ({"type": "integer", "minimum": 9, "maximum": 11}, [1, 9, 10, 11]),
        ]:
            lists = [list(each) for n in range(5) for each in itertools.product(values, repeat=n)]
            bounds = {"minItems": least, "maxItems": most}
            cases.append(({"items": items, "uniqueItems": True, **bounds}, lists))
    many = {"items": {"enum": list(range(40))}, "uniqueItems": True, "minItems": 3}
    cases.append((many, [[0, 1, 39], [37, 38, 39], [38, 39], [1, 1, 2]]))
    check_exact(cases)


NAMES = ["a", "ab", "b", "c"]
SCALARS = [None, True, -1, 0, 2, 2.5, 6, "", "a", "ab", "b1"]


def random_keywords(draw, depth):
    def inner():
        return random_keywords(draw, depth + 1)

    def several():
        return [inner() for _ in range(draw.randrange(2, 4))]

    def names():
        return draw.sample(NAMES, draw.randrange(1, 3))

    simple = [
        lambda: {"type": draw.choice(["string", "integer", "number", "object", "array", "null"])},
        lambda: {"enum": draw.sample([*SCALARS, [2], {"a": 2}, {}], 3)},
        lambda: {draw.choice(["minimum", "exclusiveMaximum", "multipleOf"]): draw.choice([2, 3])},
        lambda: {draw.choice(["min", "max"]) + draw.choice(["Length", "Items", "Properties"]): 1},
        lambda: {"pattern": draw.choice(["^a", r"\d$", "^[ab]*$"])},
        lambda: {"required": names()},
        lambda: {"dependentRequired": {draw.choice(NAMES): names()}},
        lambda: {"additionalProperties": False},
    ]
    nested = [
        lambda: {"properties": {name: inner() for name in names()}},
        lambda: {"properties": {name: inner() for name in NAMES}},
        lambda: {"properties": {"c": {"$ref": "#"}}},
        lambda: {"patternProperties": {draw.choice(["^a", "b$"]): inner()}},
        lambda: {draw.choice(["items", "additionalProperties", "not", "propertyNames"]): inner()},
        lambda: {"prefixItems": several()},
        lambda: {"items": {"enum": draw.sample(SCALARS, 3)}, "uniqueItems": True},
        lambda: {draw.choice(["allOf", "anyOf", "oneOf"]): several()},
        lambda: {"oneOf": several()},
        lambda: {"if": inner(), draw.choice(["then", "else"]): inner()},
    ]
    schema = {}
    for _ in range(draw.randrange(1, 3)):
        schema |= draw.choice(nested if draw.random() < 0.9 - 0.3 * depth else simple)()
    return schema


def random_value(draw, depth=0):
    kind = draw.randrange(3) if depth < 2 else 0
    if kind == 0:
        return draw.choice(SCALARS)
    if kind == 1:
        return [random_value(draw, depth + 1) for _ in range(draw.randrange(3))]
    return {name: random_value(draw, depth + 1) for name in draw.sample(NAMES, draw.randrange(3))}


@pytest.mark.parametrize("form", ["reply", "strict"])
def test_random_combinations_of_keywords_yield_only_valid_values(form):
    draw = random.Random(form)
    values = [random_value(draw) for _ in range(60)]
    cases = [(random_keywords(draw, 0), values) for _ in range(400 * SCALE)]
    if form == "strict":
        cases = [(schema | {"type": "object"}, values) for schema, _ in cases]
    answers = try_all(cases, form)
    for (schema, _), answer in zip(cases, answers, strict=True):
        if "error" not in answer:
            # In a recursive schema, `jsonschema` can take time exponential in a value's depth.
            answer["walks"] = [text for text in answer["walks"] if text.count('"c"') < 5]
            check_sound(schema, values, answer)
    assert sum(len(answer.get("walks", [])) for answer in answers) > 7 * len(cases)
    for answer in try_all(cases, "lenient"):
        assert answer["dead_ends"] == []
        assert all(isinstance(json.loads(text), dict) for text in answer["walks"])


def test_alternatives_of_scalars_are_exact():
    draw = random.Random(3)
    keywords = [
        *({"type": name} for name in ("string", "integer", "number")),
        *({"minimum": 2}, {"maximum": 2.5}, {"multipleOf": 3}, {"enum": [2, "a", None]}),
        *({"minLength": 2}, {"maxLength": 1}, {"pattern": "b"}, {"const": "ab"}),
    ]
    cases = []
    for _ in range(150 * SCALE):
        options = [draw.choice(keywords) | draw.choice(keywords) for _ in range(3)]
        schema = {"type": ["string", "number", "null"], "not": {"allOf": draw.sample(keywords, 3)}}
        schema[draw.choice(["oneOf", "oneOf", "anyOf", "allOf"])] = options
        if any(map(validator_for(schema).is_valid, SCALARS)):
            cases.append((schema, SCALARS))
    check_exact(cases)


DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


def test_old_drafts_and_references():
    small = {"definitions": {"small": {"id": "#small", "type": "integer", "maximum": 3}}}
    nested = {"$id": "inner.json", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"const": 1}}}
    pair = {"items": [{"type": "string"}, {"type": "null"}], "additionalItems": False}
    needs = {"properties": {"a": {}, "b": {}}, "dependencies": {"a": ["b"]}}
    hidden = {"$ref": "#small", "minimum": 2}
    check_exact(
        [
            (DRAFT_4 | {"minimum": 0, "exclusiveMinimum": True, "maximum": 1}, [0, 0.5, 1]),
            ({"properties": {"a": {"not": {}}, "b": {}}}, [{"a": 1}, {"b": 1}]),
            (DRAFT_4 | pair, [[], ["a"], ["a", None], ["a", None, 1], [None]]),
            (DRAFT_4 | needs, [{}, {"a": 1}, {"b": 1}, {"a": 1, "b": 1}]),
            (DRAFT_4 | small | {"id": "https://example.org/s#", "$ref": "#small"}, [3, 4]),
            (DRAFT_4 | small | {"type": "integer", "not": hidden}, [1, 3, 4]),
            ({"$ref": "#/$defs/n", "minimum": 2, "$defs": {"n": {"maximum": 3}}}, [1, 2, 3, 4]),
            ({"$ref": "inner.json", "$defs": {"n": {"const": 2}, "in": nested}}, [[1], [2]]),
        ]
    )


def in_every_order(members):
    sizes = range(len(members) + 1)
    return [dict(each) for n in sizes for each in itertools.permutations(members.items(), n)]


TIMER = {
    "type": "object",
    "properties": {
        "hours": {"type": "integer", "minimum": 0},
        "minutes": {"type": "integer", "minimum": 0},
        "name": {"type": "string"},
        "name_colour": {"type": "array", "items": {"type": "integer"}, "format": "RGB"},
    },
    "required": [],
}


@pytest.mark.parametrize("form", ["strict", "lenient"])
def test_arguments_come_in_any_order_and_once_each(form):
    calls = in_every_order({"hours": 1, "minutes": 30, "name": "tea", "name_colour": [1, 2, 3]})
    either = [{"required": ["hours"]}, {"required": ["minutes"]}]
    rules = [
        {},
        {"required": ["name", "hours"]},
        {"anyOf": either},
        {"oneOf": either},
        {"minProperties": 1},
        {"dependentRequired": {"name_colour": ["name"]}},
        {"not": {"required": ["hours", "name"]}},
    ]
    check_exact([(TIMER | rule, calls) for rule in rules], form, walks=40)
    others = in_every_order({"hours": 1, "name": "tea", "hour": True, "names": True, "min": 1})
    open_ended = TIMER | {"additionalProperties": {"type": "boolean"}, "required": ["name"]}
    check_exact([(open_ended, others)], form, walks=40)
    repeated = {"schema": TIMER, "form": form, "texts": ['{"name": "a", "hours": 1, "name": "b"}']}
    assert probe(BIN / "grammar_probe", [repeated])[0]["accepted"] == [False]


def test_tagged_alternatives_take_any_order_after_their_tag():
    def tagged(tag, *required):
        properties = {"a": {"const": tag}, "ab": {}, "tag": {"const": tag}, "z": {"maxLength": 1}}
        return {"properties": properties, "required": ["tag", *required]}

    schema = {"oneOf": [tagged(1), tagged(10, "z"), tagged("x", "a", "ab")]}
    calls = []
    for tag in (1, 10, "x"):
        calls += [{"tag": tag} | rest for rest in in_every_order({"a": tag, "ab": [], "z": "z"})]
        calls += [{"a": tag, "ab": 0, "tag": tag, "z": ""}, {"a": 10, "tag": tag}]
    check_exact([(schema, calls)], "strict", walks=200)
    repeats = ['{"tag": 1, "z": "", "z": ""}', '{"tag": 1, "a": 1, "tag": 1}']
    request = {"schema": schema, "form": "strict", "texts": repeats}
    assert probe(BIN / "grammar_probe", [request])[0]["accepted"] == [False, False]


@pytest.mark.parametrize("form", ["strict", "lenient"])
def test_a_tool_with_no_parameters_takes_the_empty_object(form):
    bare = [{}, {"type": "object", "description": "d"}, {"type": "object", "properties": {}}]
    schemas = [*bare, {"type": "object", "additionalProperties": True}]
    answers = try_all([(schema, [{}, {"a": 1}, 1]) for schema in schemas], form)
    assert [each["accepted"] for each in answers] == [[True, False, False]] * 3 + [
        [True, True, False]
    ]


@pytest.mark.parametrize(
    "odd",
    [
        {"pattern": r"(a)\1"},
        {"pattern": "a.{40}$"},
        {"$ref": "https://example.org/elsewhere"},
        {"$ref": "#/properties/odd"},
        {"minLength": "two"},
        {"contains": {}},
        {"enum": []},
        {"minLength": 9},
        {"oneOf": [{"type": "string"}, {"type": "string"}]},
    ],
    ids=json.dumps,
)
def test_a_lenient_tool_loses_only_what_cannot_be_enforced(odd):
    properties = {"odd": {"type": "string", "maxLength": 3} | odd, "day": {"format": "date"}}
    schema = {"type": "object", "properties": properties, "required": ["odd", "day"]}
    good = {"day": "2027-01-31", "odd": "abc"}
    values = [good, good | {"day": "2027-02-31"}, good | {"odd": 1}, {"odd": "abc"}]
    values.append(good | {"odd": "abcd"})
    assert "error" in try_all([(schema, [])], "strict")[0]
    (answer,) = try_all([(schema, values)], "lenient")
    assert answer["accepted"][:4] == [True, False, False, False]
    # Lengths that contradict each other both go.
    assert answer["accepted"][4] == (odd.get("minLength") == 9)


def test_a_lenient_tool_may_require_a_key_that_it_does_not_allow():
    schema = TIMER | {"required": ["label"], "additionalProperties": False}
    (answer,) = try_all(
        [(schema, [{"label": 1, "hours": 1}, {"label": 1, "hours": -1}])], "lenient"
    )
    assert answer["accepted"] == [True, False]
