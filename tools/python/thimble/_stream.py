"""A reply as it is made: the model's turns, and the calls and results between them."""

import contextlib
import json
import math
import typing
import zlib
from collections.abc import Generator
from dataclasses import replace
from typing import Any, Generic, Literal, Self, TypeVar

import pydantic

from . import _native
from ._inputs import Count, Message, Settings, Text
from ._jobs import log
from ._replies import Call, IncompleteError, Reply, Stop, Token
from ._requests import request_of, wants_logprobs
from ._resource import Resource
from ._schemas import Result
from ._tools import Tool

T_co = TypeVar("T_co", covariant=True)

DEFAULT_ROUNDS = 5
BETWEEN_TURNS = "\n\n"
# In the order of thimble_stop, from 1.
_STOPS: tuple[Stop, ...] = typing.get_args(Stop)


class SavedCall(pydantic.BaseModel):
    """A call that has run. Its outcome may be any object, so what the model was told is kept."""

    call: Text
    """The JSON of its message."""
    probability: float | None
    told: Text
    outcome: Literal["text", "value", "error"]

    @classmethod
    def of(cls, message: str, call: Call, told: str) -> Self:
        saved = cls(call=message, probability=call.probability, told=told, outcome="value")
        if call.error is not None:
            saved.outcome = "error"
        elif isinstance(call.result, str):
            saved.outcome = "text"
        return saved

    def restored(self) -> Call:
        call = replace(_call_of(self.call, self.probability), has_run=True)
        if self.outcome == "error":
            return replace(call, error=_native.Error(json.loads(self.told)["error"]))
        if self.outcome == "value":
            # A value that has no JSON was told as its repr.
            with contextlib.suppress(ValueError):
                return replace(call, result=json.loads(self.told))
        return replace(call, result=self.told)


class State(pydantic.BaseModel):
    """How far a reply has come. A saved reply is a line with its CRC-32, and then its JSON."""

    model_config = pydantic.ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )

    format: Literal["thimble reply 1"] = "thimble reply 1"
    settings: Settings
    messages: list[Message]
    """The prompt of the turn that is under way."""
    turn: bytes | None = None
    """The core's record of that turn, or None if it has drawn no token."""
    answers: list[Text] = pydantic.Field(default=[""], min_length=1)
    """One for each turn, as are the thoughts."""
    thoughts: list[Text] = pydantic.Field(default=[""], min_length=1)
    calls: list[SavedCall] = []
    tokens: list[Token] = []
    earlier_logprob: float = 0
    earlier_tokens: Count = 0

    @classmethod
    def load(cls, saved: bytes) -> Self:
        if not isinstance(saved, bytes | bytearray | memoryview):
            raise TypeError("saved: give the bytes of Stream.save()")
        checksum, _, text = bytes(saved).partition(b"\n")
        if checksum != b"%08x" % zlib.crc32(text):
            raise _native.DamagedError("this is not a whole reply from Stream.save()")
        try:
            return cls.model_validate_json(text)
        except pydantic.ValidationError:
            raise _native.Error("the reply was saved by a newer version of Thimble") from None

    def dump(self) -> bytes:
        text = self.model_dump_json().encode()
        return b"%08x\n%s" % (zlib.crc32(text), text)


def _call_of(message: str, probability: float | None) -> Call:
    call = json.loads(message)
    return Call(call["name"], call["arguments"], probability)


def _joined(turns: list[str]) -> str:
    return BETWEEN_TURNS.join(filter(None, turns))


def _waits_for_results(step: _native.Step) -> bool:
    return _STOPS[step.stop - 1] == "calls"


def _token_of(scored: list[_native.ScoredToken]) -> Token:
    drawn, *likeliest = (Token(each.token, each.bytes, each.logprob) for each in scored)
    return replace(drawn, top=tuple(likeliest))


class Exchange:
    """Runs the turns. It does not refer to its Stream, which is thus freed once it is dropped."""

    def __init__(
        self, model: _native.Model, state: State, tools: dict[str, Tool], result: Result | None
    ) -> None:
        self._model, self._state, self._tools, self._result = model, state, tools, result
        self._calls = [saved.restored() for saved in state.calls]
        self._has_drawn = state.turn is not None
        self._is_broken = False
        self._reply: Reply[Any] | None = None
        self._turn = self._start_turn()

    def _start_turn(self) -> _native.Reply:
        state = self._state
        rounds = len(state.answers) - 1
        request = request_of(state.messages, state.settings)
        for tool in self._tools.values():
            request.add_tool(tool.name, tool.description, tool.schema, tool.grammar)
        request.must_call = rounds == 0 and bool(state.settings.get("must_call"))
        request.may_call = rounds < (state.settings.get("max_rounds") or DEFAULT_ROUNDS)
        if self._result is not None:
            request.set_grammar(self._result.grammar)
        if state.turn is not None:
            request.resume(state.turn)
        return self._model.start(request)

    def _check_open(self) -> None:
        if self._is_broken:
            raise _native.Error("the stream was closed, or has failed")

    def _step(self) -> _native.Step:
        self._check_open()
        step = self._turn.step()
        self._has_drawn |= step.generated_tokens > 0
        self._state.answers[-1] += step.answer
        self._state.thoughts[-1] += step.thought
        if scored := step.scored:
            self._state.tokens.append(_token_of(scored))
        return step

    def _messages_after(self, step: _native.Step) -> list[Message]:
        messages = [message.copy() for message in self._state.messages]
        answer = self._state.answers[-1]
        # The calls of a turn that was cut short get no results, and a chat needs those to go on.
        calls = step.calls if _waits_for_results(step) else []
        if messages and messages[-1]["role"] == "assistant":
            messages[-1]["content"] += answer
        elif answer or not calls:
            messages.append({"role": "assistant", "content": answer})
        return messages + [{"role": "call", "content": call} for call in calls]

    def _calls_of(self, step: _native.Step) -> list[Call]:
        probability = math.exp(step.logprob) if wants_logprobs(self._state.settings) else None
        return [_call_of(message, probability) for message in step.calls]

    def _answer_calls(self, step: _native.Step) -> None:
        messages = self._messages_after(step)
        saved = []
        for message, call in zip(step.calls, self._calls_of(step), strict=True):
            self._check_open()
            outcome, text = self._tools[call.name].run(call)
            self._calls.append(outcome)
            saved.append(SavedCall.of(message, outcome, text))
            messages.append({"role": "tool", "content": text})
        state = self._state
        state.messages, state.turn, self._has_drawn = messages, None, False
        state.calls += saved
        state.answers.append("")
        state.thoughts.append("")
        state.earlier_logprob += step.logprob
        state.earlier_tokens += step.generated_tokens

    def _reply_after(self, step: _native.Step) -> Reply[Any]:
        state = self._state
        return Reply(
            text=_joined(state.answers),
            value=None,
            stop=_STOPS[step.stop - 1],
            thought=_joined(state.thoughts),
            calls=self._calls + self._calls_of(step),
            logprob=state.earlier_logprob + step.logprob
            if wants_logprobs(state.settings)
            else None,
            prompt_tokens=step.prompt_tokens,
            reused_tokens=step.reused_tokens,
            generated_tokens=state.earlier_tokens + step.generated_tokens,
            dropped_messages=step.dropped_messages,
            tokens=state.tokens,
            messages=self._messages_after(step),
        )

    def pieces(self) -> Generator[str, None, None]:
        try:
            while True:
                step = self._step()
                if step.answer:
                    *earlier, so_far = self._state.answers
                    follows_a_turn = so_far == step.answer and any(earlier)
                    yield BETWEEN_TURNS + step.answer if follows_a_turn else step.answer
                if not step.stop:
                    continue
                if step.skipped_bytes:
                    log.warning("the vocabulary has no token for %d bytes", step.skipped_bytes)
                if not _waits_for_results(step) or not self._state.settings.get("run_tools", True):
                    break
                self._answer_calls(step)
                self._turn = self._start_turn()
            self._reply = self._reply_after(step)
        except BaseException:
            self._is_broken = True
            raise
        finally:
            self._turn.close()

    def whole_reply(self) -> Reply[Any]:
        """Once `pieces` has ended."""
        self._check_open()
        reply = self._reply
        assert reply is not None
        # Calls that the caller runs itself come before the result.
        if self._result is None or reply.stop == "calls":
            return reply
        if reply.stop != "end":
            raise IncompleteError(reply)
        return replace(reply, value=self._result.parse(self._state.answers[-1]))

    def save(self) -> bytes:
        self._check_open()
        turn = self._turn.save() if self._has_drawn else None
        return self._state.model_copy(update={"turn": turn}).dump()

    def close(self) -> None:
        self._is_broken = self._reply is None
        self._turn.close()


class Stream(Resource, Generic[T_co]):
    """An iterator of the pieces of a reply's text. Tools are run as the model calls them."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._pieces = exchange.pieces()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def finish(self) -> Reply[T_co]:
        """Runs what is left of it, and returns the whole reply."""
        for _ in self:
            pass
        return self._exchange.whole_reply()

    def save(self) -> bytes:
        """What `Model.resume` needs to go on after the pieces so far. It holds the chat's text."""
        return self._exchange.save()

    def close(self) -> None:
        """Ends it early. A thread that is reading it gets an Error."""
        self._exchange.close()
