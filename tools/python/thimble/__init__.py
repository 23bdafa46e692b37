"""Runs small language models in this process: chat, tools, typed results, choices, embeddings."""

from ._encoder import Encoder
from ._inputs import ArgumentError, Message, Settings
from ._jobs import Progress
from ._model import Model
from ._native import DamagedError, Error, NetworkError, TooLongError
from ._native import version as __version__
from ._packing import pack
from ._replies import Call, Choice, IncompleteError, Reply, Token
from ._stream import Stream

__all__ = [
    "ArgumentError",
    "Call",
    "Choice",
    "DamagedError",
    "Encoder",
    "Error",
    "IncompleteError",
    "Message",
    "Model",
    "NetworkError",
    "Progress",
    "Reply",
    "Settings",
    "Stream",
    "Token",
    "TooLongError",
    "__version__",
    "pack",
]
