"""A tiny model wanders through each type's grammar, and Pydantic's validator is the judge."""

import collections
import enum
import ipaddress
import json
import math
import random
import re
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

import pydantic
import pytest
from command import SCALE
from package import thimble
from pydantic import Field


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


class Room(enum.Enum):
    HALL = "hall"


def keyed_by(key, container=dict):
    return Annotated[container[key, bool], Field(min_length=1, max_length=1)]


TYPES = [
    pydantic.NaiveDatetime,
    pydantic.FiniteFloat,
    *(Decimal, Fraction, complex),
    Annotated[Decimal, Field(gt=0, le=5)],
    Annotated[Decimal, Field(max_digits=5, decimal_places=2)],
    Annotated[Decimal, Field(max_digits=4)],
    Annotated[Decimal, Field(decimal_places=1, ge=0)],
    *map(keyed_by, (int, float, bool, Decimal, Level, Room, Literal["a", "b"], int | None)),
    *map(keyed_by, (pydantic.PositiveInt, pydantic.NegativeInt, pydantic.NaiveDatetime)),
    keyed_by(Annotated[int, Field(ge=3, lt=12)]),
    keyed_by(ipaddress.IPv4Interface),
    keyed_by(Annotated[str, Field(pattern="^[a-c]$")]),
    keyed_by(int, collections.OrderedDict),
    *(ipaddress.IPv4Network, ipaddress.IPv6Network, pydantic.IPvAnyNetwork),
    *(ipaddress.IPv4Interface, ipaddress.IPv6Interface, pydantic.IPvAnyInterface),
    *(pydantic.HttpUrl, pydantic.FileUrl, pydantic.PostgresDsn),
    *(pydantic.Base64Bytes, pydantic.Base64UrlBytes),
]


@pytest.fixture(scope="module")
def tiny(model):
    with thimble.Model(model, context=2048, threads=1) as opened:
        yield opened


def wandering(tiny, seed):
    """Settings under which any token may come, but strings soon end."""
    bias = dict.fromkeys(tiny.tokenize('"'), 30) | dict.fromkeys(
        tiny.tokenize(":") + tiny.tokenize("@"), 20
    )
    limits = {"max_tokens": 1000, "allow_loops": True}
    return {"seed": seed, "temperature": 10, "top_k": 0, "top_p": 1, "logit_bias": bias, **limits}


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: str(kind)[:70])
def test_a_result_or_an_argument_passes_its_types_validator(tiny, kind):
    def take(value: kind): ...

    for seed in range(6 * SCALE):
        assert tiny.chat("Go", result=kind, **wandering(tiny, seed)).value is not None
    for seed in range(2 * SCALE):
        settings = {"must_call": True, "run_tools": False, **wandering(tiny, seed)}
        call = tiny.chat("Go", tools=[take], **settings).calls[0]
        assert thimble._tools.Tool(take).run(call)[0].error is None


def test_all_the_types_fit_in_one_schema(tiny):
    fields = {f"field{number}": (kind, ...) for number, kind in enumerate(TYPES)}
    with pytest.raises(thimble.IncompleteError):
        tiny.chat("Go", result=pydantic.create_model("All", **fields), max_tokens=1)


def test_the_patterns_of_networks_take_what_ipaddress_writes():
    pattern = re.compile(thimble._patterns.OF_FORMAT["ipvanynetwork"])
    generator = random.Random(1)
    networks = [ipaddress.IPv4Network((generator.getrandbits(32), n), False) for n in range(33)]
    for prefix in (*range(0, 65, 4), 3, 7, 29):
        networks.append(ipaddress.IPv6Network((generator.getrandbits(128), prefix), False))
    for network in (*networks, "2001:db8::/64", "fe80::/10", "::1/128"):
        assert pattern.fullmatch(str(network))


def test_a_prompt_is_spared_the_patterns():
    def wake(at: pydantic.NaiveDatetime): ...

    shown = json.loads(thimble._tools.Tool(wake).schema)["properties"]["at"]
    assert shown == {"type": "string", "format": "date-time"}


@pytest.mark.parametrize("key", [tuple[int, int], Literal[1, 2]])
def test_keys_that_could_never_be_read_are_refused(tiny, key):
    with pytest.raises(TypeError, match="result .*keys"):
        tiny.chat("Go", result=dict[key, str])


def test_a_result_may_have_defaults_and_bounds_that_are_not_finite(tiny):
    class Limits(pydantic.BaseModel):
        most: float = Field(math.inf, le=math.inf, examples=[math.nan])
        each: list[float] = Field([-math.inf], max_length=1)

    assert isinstance(tiny.chat("Go", result=Limits, **wandering(tiny, 1)).value, Limits)
    schema = {"enum": [math.inf, 7], "maximum": math.inf, "default": math.nan}
    assert tiny.chat("Go", result=schema).value == 7
    with pytest.raises(thimble.ArgumentError, match="result"):
        tiny.chat("Go", result={"minimum": math.inf})
