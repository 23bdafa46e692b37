"""Embedding and reranking models."""

import os
import pathlib
from collections.abc import Iterator, Sequence
from typing import overload

from . import _native
from ._inputs import TEXT, TEXTS, Path, checked, positive_or_zero
from ._jobs import OnProgress, finish, show_on_terminal
from ._resource import Resource

# Ctrl-C is seen between calls.
_TEXTS_IN_A_CALL = 16


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    copy = checked(TEXTS, texts, "texts")
    return (copy[at : at + _TEXTS_IN_A_CALL] for at in range(0, len(copy), _TEXTS_IN_A_CALL))


class Encoder(Resource):
    """An embedding or reranking model, which is named as a `Model` is."""

    def __init__(
        self, name: Path, *, threads: int | None = None, progress: OnProgress = show_on_terminal
    ) -> None:
        job = _native.open_encoder(os.fsencode(name), positive_or_zero(threads, "threads"))
        self._native = finish(job, progress)

    @property
    def path(self) -> pathlib.Path:
        """The packed file."""
        return pathlib.Path(os.fsdecode(self._native.path))

    @property
    def dimensions(self) -> int:
        """Of an embedding; 0 for a reranker."""
        return self._native.dimensions

    @property
    def max_tokens(self) -> int:
        """A longer text is not cut, but raises TooLongError."""
        return self._native.max_tokens

    @overload
    def embed(self, texts: str) -> list[float]: ...
    @overload
    def embed(self, texts: list[str] | tuple[str, ...]) -> list[list[float]]: ...
    def embed(self, texts: str | Sequence[str]) -> list[float] | list[list[float]]:
        """A vector of unit length for the text, or one for each of the texts."""
        if isinstance(texts, str):
            return self.embed([texts])[0]
        values = [value for batch in _batches(texts) for value in self._native.embed(batch)]
        size = max(self.dimensions, 1)
        return [values[at : at + size] for at in range(0, len(values), size)]

    def rerank(self, question: str, texts: Sequence[str]) -> list[float]:
        """A reranker's logit for how well each text answers the question."""
        question = checked(TEXT, question, "question")
        return [each for batch in _batches(texts) for each in self._native.rerank(question, batch)]

    def close(self) -> None:
        """Frees its memory and threads."""
        self._native.close()
