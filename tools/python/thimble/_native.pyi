"""What native/module.cpp defines."""

import enum
from typing import Generic, TypeVar

_T = TypeVar("_T")
_Bytes = bytes

version: str

class Error(Exception): ...
class TooLongError(Error): ...
class DamagedError(Error): ...
class NetworkError(Error): ...

class ReportKind(enum.Enum):
    NOTE = 0
    WARNING = 1
    PROGRESS = 2
    END_OF_STAGE = 3

class Report:
    kind: ReportKind
    text: str
    share: float
    seconds_left: float

class Job(Generic[_T]):
    def wait(self, milliseconds: int, /) -> bool: ...
    def take_reports(self) -> list[Report]: ...
    def take_result(self) -> _T: ...
    def cancel(self) -> None: ...

class Grammar: ...

class Request:
    messages: list[tuple[int, str]]
    raw: bool
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float
    frequency_penalty: float
    logit_bias: list[tuple[int, float]]
    seed: int
    stop: list[str]
    thinking: bool | None
    drop_old_turns: bool
    allow_loops: bool
    will_resume: bool
    logprobs: bool
    top_logprobs: int
    choices: list[str]
    may_call: bool
    must_call: bool
    def resume(self, saved: bytes, /) -> None: ...
    def set_grammar(self, grammar: Grammar, /) -> None: ...
    def add_tool(self, name: str, text: str, parameters: str, grammar: Grammar, /) -> None: ...

class ScoredToken:
    token: int
    bytes: _Bytes
    logprob: float

class Step:
    stop: int
    answer: str
    thought: str
    scored: list[ScoredToken]
    logprob: float
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    dropped_messages: int
    skipped_bytes: int
    calls: list[str]
    choice_probabilities: list[float]
    choice: int

class Reply:
    def step(self) -> Step: ...
    def save(self) -> bytes: ...
    def close(self) -> None: ...

class Model:
    path: bytes
    context: int
    def tokenize(self, text: str, /) -> list[int]: ...
    def start(self, request: Request, /) -> Reply: ...
    def close(self) -> None: ...

class Encoder:
    path: bytes
    dimensions: int
    max_tokens: int
    def embed(self, texts: list[str], /) -> list[float]: ...
    def rerank(self, question: str, texts: list[str], /) -> list[float]: ...
    def close(self) -> None: ...

def open_model(name: bytes, threads: int, context: int, kv: str, /) -> Job[Model]: ...
def open_encoder(name: bytes, threads: int, /) -> Job[Encoder]: ...
def compile_schema(schema: str, /) -> Job[Grammar]: ...
def compile_arguments(schema: str, /) -> Job[Grammar]: ...
def pack(
    name: bytes,
    output: bytes,
    weights: str,
    fit_bytes: int,
    fit_context: int,
    vocabulary: int,
    keep_text: str,
    calibration_text: str,
    chat_format: str,
    threads: int,
    tokenizer: bytes,
    /,
) -> Job[None]: ...
