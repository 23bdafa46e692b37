"""Packs a model into a file of its own."""

import os

from . import _native
from ._inputs import WIDE, Path, checked, positive_or_zero, text_or
from ._jobs import OnProgress, finish, show_on_terminal


def pack(
    name: Path,
    output: Path,
    *,
    tokenizer: Path | None = None,
    weights: str | None = None,
    fit: int | None = None,
    context: int | None = None,
    vocabulary: int | None = None,
    keep_text: str | None = None,
    calibration_text: str | None = None,
    chat_format: str | None = "auto",
    threads: int | None = None,
    progress: OnProgress = show_on_terminal,
) -> None:
    """Does what `thimble pack` does, with the same settings. `fit` is in bytes."""
    job = _native.pack(
        os.fsencode(name),
        os.fsencode(output),
        text_or("", weights, "weights"),
        0 if fit is None else checked(WIDE, fit, "fit"),
        positive_or_zero(context, "context"),
        positive_or_zero(vocabulary, "vocabulary"),
        text_or("", keep_text, "keep_text"),
        text_or("", calibration_text, "calibration_text"),
        text_or("auto", chat_format, "chat_format"),
        positive_or_zero(threads, "threads"),
        b"" if tokenizer is None else os.fsencode(tokenizer),
    )
    finish(job, progress)
