"""What callers pass in, and its checks. The core checks the ranges that depend on a model."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

T = TypeVar("T")
Path = str | os.PathLike[str]
Role = Literal["system", "user", "assistant", "tool", "call"]


def _whole_unicode(text: str) -> str:
    text.encode()  # It refuses a lone surrogate.
    return text


Text = Annotated[str, Field(strict=True), AfterValidator(_whole_unicode)]
Flag = Annotated[bool, Field(strict=True)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
Positive = Annotated[int, Field(strict=True, gt=0, lt=2**32)]
Wide = Annotated[int, Field(strict=True, ge=0, lt=2**64)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-1e30, le=1e30)]


@with_config(ConfigDict(extra="forbid"))
class Message(TypedDict):
    """A turn of a chat. A "call" is the JSON of a tool call, and a "tool" is its result."""

    role: Role
    content: Text


@with_config(ConfigDict(extra="forbid"))
class Settings(TypedDict, total=False):
    """How a reply is made. Sampling settings that are left out are the model's own."""

    max_tokens: Count | None
    temperature: Number
    top_k: Count
    top_p: Number
    min_p: Number
    repetition_penalty: Number
    presence_penalty: Number
    frequency_penalty: Number
    logit_bias: Mapping[Annotated[int, Field(ge=0, lt=2**32)], Number]
    seed: Wide
    stop: Sequence[Text]
    thinking: Flag
    drop_old_turns: Flag
    allow_loops: Flag
    will_resume: Flag
    raw: Flag
    logprobs: Flag
    top_logprobs: Count
    must_call: Flag
    run_tools: Flag
    max_rounds: Positive


# Plain dictionaries are taken too, since a type checker sees a list of them as nothing closer.
Prompt = str | Sequence[Message | Mapping[str, str]]

TEXT: TypeAdapter[str] = TypeAdapter(Text)
TEXTS: TypeAdapter[list[str]] = TypeAdapter(list[Text])
POSITIVE: TypeAdapter[int] = TypeAdapter(Positive)
WIDE: TypeAdapter[int] = TypeAdapter(Annotated[Wide, Field(gt=0)])
MESSAGES = TypeAdapter(list[Message])
SETTINGS = TypeAdapter(Settings)


def checked(kind: TypeAdapter[T], value: object, name: str) -> T:
    """A checked copy of an argument. Raises TypeError or ValueError, which names it."""
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in (name, *first["loc"]) if part != "")
        is_of_type = first["type"].endswith(("_type", "_str", "_of", "missing", "_forbidden"))
        raise (TypeError if is_of_type else ValueError)(f"{place}: {first['msg']}") from None


def positive_or_zero(value: int | None, name: str) -> int:
    """The C API takes 0 for a default."""
    return 0 if value is None else checked(POSITIVE, value, name)


def messages_of(prompt: Prompt, system: str | None) -> list[Message]:
    if isinstance(prompt, str):
        messages: list[Message] = [{"role": "user", "content": checked(TEXT, prompt, "prompt")}]
    else:
        messages = checked(MESSAGES, prompt, "prompt")
    if system is None:
        return messages
    # A reply's messages already start with the system prompt that it was given.
    first: Message = {"role": "system", "content": checked(TEXT, system, "system")}
    return messages if messages[:1] == [first] else [first, *messages]
