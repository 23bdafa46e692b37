"""From checked settings to the C API's request."""

import typing

from . import _native
from ._inputs import Message, Role, Settings

# The order of thimble_role.
_ROLES = typing.get_args(Role)
# The loop of calls and results reads these itself.
_OF_TOOLS = ("must_call", "run_tools", "max_rounds")


def request_of(messages: list[Message], settings: Settings) -> _native.Request:
    request = _native.Request()
    request.messages = [(_ROLES.index(each["role"]), each["content"]) for each in messages]
    for name, value in settings.items():
        if name not in (*_OF_TOOLS, "logit_bias"):
            setattr(request, name, value)
    request.logit_bias = sorted((settings.get("logit_bias") or {}).items())
    request.logprobs = wants_logprobs(settings)
    return request


def wants_logprobs(settings: Settings) -> bool:
    return bool(settings.get("logprobs") or settings.get("top_logprobs"))
