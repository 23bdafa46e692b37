"""Language models."""

import os
import pathlib
import secrets
from collections.abc import Sequence
from typing import Any, TypeVar, Unpack, overload

from . import _native
from ._inputs import (
    CHOICES,
    TEXT,
    ArgumentError,
    Path,
    Prompt,
    Settings,
    checked,
    messages_of,
    positive_or_zero,
    settings_of,
    text_or,
)
from ._jobs import OnProgress, finish, show_on_terminal
from ._replies import Choice, Reply
from ._requests import request_of
from ._resource import Resource
from ._schemas import Result
from ._stream import Exchange, State, Stream
from ._tools import Function, tools_of

T = TypeVar("T")


class Model(Resource):
    """A language model. Any threads may share it, and several of its streams may be open.

    `name` is a model on the Hugging Face hub, a folder, a GGUF file or a .thimble file. All but the
    last are downloaded and packed on first use, into the caches of the `thimble` command.
    """

    def __init__(
        self,
        name: Path,
        *,
        context: int | None = None,
        threads: int | None = None,
        kv: str | None = "auto",
        progress: OnProgress = show_on_terminal,
    ) -> None:
        job = _native.open_model(
            os.fsencode(name),
            positive_or_zero(threads, "threads"),
            positive_or_zero(context, "context"),
            text_or("auto", kv, "kv"),
        )
        self._native = finish(job, progress)

    @property
    def path(self) -> pathlib.Path:
        """The packed file."""
        return pathlib.Path(os.fsdecode(self._native.path))

    @property
    def context(self) -> int:
        """How many tokens a prompt and its reply may have."""
        return self._native.context

    def tokenize(self, text: str) -> list[int]:
        """The tokens of plain text, such as `logit_bias` takes."""
        return self._native.tokenize(checked(TEXT, text, "text"))

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Sequence[Function] | None = None,
        result: type[T],
        **settings: Unpack[Settings],
    ) -> Stream[T]: ...
    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Sequence[Function] | None = None,
        result: object = None,
        **settings: Unpack[Settings],
    ) -> Stream[Any]: ...
    def stream(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Sequence[Function] | None = None,
        result: object = None,
        **settings: Unpack[Settings],
    ) -> Stream[Any]:
        """As `chat`, but a piece at a time."""
        settings = settings_of(settings)
        settings.setdefault("seed", secrets.randbits(64))
        if settings.get("raw") and (system is not None or tools or not isinstance(prompt, str)):
            raise ArgumentError("a raw prompt is one text, with no system prompt and no tools")
        if settings.get("must_call") and not tools:
            raise ArgumentError("must_call: there are no tools")
        state = State(settings=settings, messages=messages_of(prompt, system))
        return self._go_on(state, tools, result)

    @overload
    def chat(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Sequence[Function] | None = None,
        result: type[T],
        **settings: Unpack[Settings],
    ) -> Reply[T]: ...
    @overload
    def chat(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Sequence[Function] | None = None,
        result: object = None,
        **settings: Unpack[Settings],
    ) -> Reply[Any]: ...
    def chat(
        self,
        prompt: Prompt,
        *,
        system: str | None = None,
        tools: Sequence[Function] | None = None,
        result: object = None,
        **settings: Unpack[Settings],
    ) -> Reply[Any]:
        """Answers a user's text, or a list of messages.

        The model may call `tools`, which are plain functions, and is given their results. With a
        `result`, which is a type or a JSON Schema, the answer is held to it and parsed into the
        reply's `value`.
        """
        with self.stream(prompt, system=system, tools=tools, result=result, **settings) as stream:
            return stream.finish()

    def resume(
        self,
        saved: bytes,
        *,
        tools: Sequence[Function] | None = None,
        result: object = None,
        max_tokens: int | None = None,
    ) -> Stream[Any]:
        """Goes on from `Stream.save()`, as if there had been no break, also in another process.

        Give the `tools` and `result` that the reply began with. A `max_tokens` replaces the limit
        that it had, and counts the tokens that the turn has already.
        """
        state = State.load(saved)
        state.settings.update(settings_of({"max_tokens": max_tokens}))
        return self._go_on(state, tools, result)

    def _go_on(self, state: State, tools: Sequence[Function] | None, result: object) -> Stream[Any]:
        shape = None if result is None else Result(result)
        return Stream(Exchange(self._native, state, tools_of(tools), shape))

    def choose(
        self, prompt: Prompt, choices: Sequence[str], *, system: str | None = None
    ) -> Choice:
        """Scores each of the choices, whole, as the answer."""
        given = checked(CHOICES, choices, "choices")
        texts = list(dict.fromkeys(given))
        request = request_of(messages_of(prompt, system), {"temperature": 0})
        request.choices = texts
        reply = self._native.start(request)
        try:
            while not (step := reply.step()).stop:
                pass
        finally:
            reply.close()
        probabilities = dict(zip(texts, step.choice_probabilities, strict=True))
        best = texts[step.choice]
        return Choice(best, probabilities[best], probabilities)

    def close(self) -> None:
        """Frees its memory and threads. Its open streams then raise an Error."""
        self._native.close()
