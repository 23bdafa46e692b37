"""What a model gives back. These are plain data, which outlives the model."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from ._inputs import Message
from ._native import Error

T_co = TypeVar("T_co", covariant=True)

Stop = Literal["end", "length", "stop", "context", "loop", "calls"]


@dataclass(frozen=True)
class Token:
    """A token, with the natural logarithm of the probability that the model itself gave it."""

    id: int
    utf8: bytes
    """It may hold only a part of a character."""
    logprob: float
    top: tuple["Token", ...] = ()
    """With `top_logprobs`, the likeliest tokens in its place."""

    @property
    def text(self) -> str:
        return self.utf8.decode(errors="replace")


@dataclass(frozen=True)
class Call:
    """A call that the model made, and what came of it if it was run."""

    name: str
    arguments: dict[str, Any]
    probability: float | None = None
    """With `logprobs`, that of the turn that made it."""
    result: Any = None
    error: Exception | None = None
    has_run: bool = False
    """Whether `result` and `error` are its outcome. No call of a turn that is cut short is run."""


@dataclass(frozen=True)
class Reply(Generic[T_co]):
    """All the model's turns in answer to one prompt."""

    text: str
    """A blank line stands between the texts of two turns, and so it does in `thought`."""
    value: T_co
    """The last turn's text as the `result` that was asked for, or else None."""
    stop: Stop
    """Why the last turn ended. After "length", "context" or "loop" it is cut short."""
    thought: str
    calls: list[Call]
    logprob: float | None
    """With `logprobs`, the sum over its tokens."""
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    dropped_messages: int
    tokens: list[Token] = field(repr=False)
    messages: list[Message] = field(repr=False)
    """The chat, with this reply. Add a message to go on."""

    @property
    def probability(self) -> float | None:
        """With `logprobs`, the chance that the model would say just this."""
        return None if self.logprob is None else math.exp(self.logprob)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Choice:
    """The likeliest of some texts, and each one's share of their total probability."""

    text: str
    probability: float
    probabilities: dict[str, float]

    def __str__(self) -> str:
        return self.text


class IncompleteError(Error):
    """A reply ended before its `result` was whole."""

    def __init__(self, reply: Reply[None]) -> None:
        super().__init__(reply)
        self.reply = reply

    def __str__(self) -> str:
        return f"the reply stopped ({self.reply.stop}) before its result was whole"
