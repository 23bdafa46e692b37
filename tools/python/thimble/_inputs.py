"""What callers pass in, and its checks. The core checks again, and adds what depends on a model."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeVar, cast

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from ._native import Error

T = TypeVar("T")
Path = str | os.PathLike[str]
Role = Literal["system", "user", "assistant", "tool", "call"]
TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_MOST_STOP_BYTES = 512


class ArgumentError(Error, ValueError):
    """An argument has a value that is wrong for any model."""


def _whole_unicode(text: str) -> str:
    text.encode()  # It refuses a lone surrogate.
    return text


def _c_string(text: str) -> str:
    if "\0" in text:
        raise ValueError("it has a NUL in it")
    return text


def _short_in_all(stops: Sequence[str]) -> Sequence[str]:
    if len("".join(stops).encode()) > _MOST_STOP_BYTES:
        raise ValueError(f"they have more than {_MOST_STOP_BYTES} bytes in all")
    return stops


Text = Annotated[str, Field(strict=True), AfterValidator(_whole_unicode)]
CText = Annotated[Text, AfterValidator(_c_string)]
Phrase = Annotated[CText, Field(min_length=1)]
Choices = Annotated[list[Phrase], Field(min_length=1)]
Flag = Annotated[bool, Field(strict=True)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
Positive = Annotated[int, Field(strict=True, gt=0, lt=2**32)]
Wide = Annotated[int, Field(strict=True, ge=0, lt=2**64)]
PositiveWide = Annotated[Wide, Field(gt=0)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Share = Annotated[Number, Field(ge=0, le=1)]
Factor = Annotated[Number, Field(ge=0, le=10_000)]
Penalty = Annotated[Number, Field(ge=-2, le=2)]
Bias = Annotated[Number, Field(ge=-100, le=100)]
Stops = Annotated[Sequence[Phrase], Field(max_length=16), AfterValidator(_short_in_all)]


@with_config(ConfigDict(extra="forbid"))
class Message(TypedDict):
    """A turn of a chat. A "call" is the JSON of a tool call, and a "tool" is its result."""

    role: Role
    content: Text


@with_config(ConfigDict(extra="forbid"))
class Settings(TypedDict, total=False):
    """How a reply is made. One that is None or left out has its default, or the model's own."""

    max_tokens: Count | None
    temperature: Factor | None
    top_k: Count | None
    top_p: Share | None
    min_p: Share | None
    repetition_penalty: Factor | None
    presence_penalty: Penalty | None
    frequency_penalty: Penalty | None
    logit_bias: Mapping[Annotated[int, Field(ge=0, lt=2**32)], Bias] | None
    seed: Wide | None
    stop: Stops | None
    thinking: Flag | None
    drop_old_turns: Flag | None
    allow_loops: Flag | None
    will_resume: Flag | None
    raw: Flag | None
    logprobs: Flag | None
    top_logprobs: Annotated[Count, Field(le=20)] | None
    must_call: Flag | None
    run_tools: Flag | None
    max_rounds: Positive | None


# Plain dictionaries are taken too, since a type checker sees a list of them as nothing closer.
Prompt = str | Sequence[Message | Mapping[str, str]]
Chat = Annotated[list[Message], Field(min_length=1)]

TEXT: TypeAdapter[str] = TypeAdapter(Text)
TEXTS: TypeAdapter[list[str]] = TypeAdapter(list[Text])
C_TEXT: TypeAdapter[str] = TypeAdapter(CText)
CHOICES: TypeAdapter[list[str]] = TypeAdapter(Choices)
POSITIVE: TypeAdapter[int] = TypeAdapter(Positive)
WIDE: TypeAdapter[int] = TypeAdapter(PositiveWide)
MESSAGES: TypeAdapter[list[Message]] = TypeAdapter(Chat)
SETTINGS = TypeAdapter(Settings)


def checked(kind: TypeAdapter[T], value: object, name: str) -> T:
    """A checked copy of an argument. Raises TypeError or ArgumentError, which names it."""
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in (name, *first["loc"]) if part != "")
        is_of_type = first["type"].endswith(("_type", "_str", "_of", "missing", "_forbidden"))
        raise (TypeError if is_of_type else ArgumentError)(f"{place}: {first['msg']}") from None


def positive_or_zero(value: int | None, name: str) -> int:
    """The C API takes 0 for a default."""
    return 0 if value is None else checked(POSITIVE, value, name)


def text_or(default: str, value: str | None, name: str) -> str:
    return default if value is None else checked(TEXT, value, name)


def settings_of(given: Mapping[str, object]) -> Settings:
    """Checked, and without those that are None."""
    settings = checked(SETTINGS, given, "")
    return cast(Settings, {name: value for name, value in settings.items() if value is not None})


def _is_call(text: str) -> bool:
    try:
        call = json.loads(text)
        return bool(TOOL_NAME.fullmatch(call["name"])) and isinstance(call["arguments"], dict)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False


def _check_calls(messages: list[Message]) -> None:
    for number, message in enumerate(messages):
        if message["role"] == "call" and not _is_call(message["content"]):
            form = '{"name": "...", "arguments": {...}}'
            raise ArgumentError(f"prompt.{number}: a call is the JSON {form}, with a tool's name")
    if messages[-1]["role"] == "call":
        raise ArgumentError('prompt: it ends with a call, which needs a "tool" message after it')


def messages_of(prompt: Prompt, system: str | None) -> list[Message]:
    if isinstance(prompt, str):
        messages: list[Message] = [{"role": "user", "content": checked(TEXT, prompt, "prompt")}]
    else:
        messages = checked(MESSAGES, prompt, "prompt")
        _check_calls(messages)
    if system is None:
        return messages
    # A reply's messages already start with the system prompt that it was given.
    first: Message = {"role": "system", "content": checked(TEXT, system, "system")}
    return messages if messages[:1] == [first] else [first, *messages]
