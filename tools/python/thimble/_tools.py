"""Plain functions as tools."""

import dataclasses
import functools
import inspect
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Sequence
from typing import Annotated, Any

import docstring_parser
import pydantic
import pydantic_core

from ._inputs import C_TEXT, TOOL_NAME, ArgumentError, checked
from ._jobs import log
from ._replies import Call
from ._schemas import enforced_schema, errors_named, grammar_of_arguments, shown_schema

Function = Callable[..., object]

_MOST_TOOLS = 128


class Tool:
    """A function, with the schema of its signature and the words of its docstring."""

    def __init__(self, function: Function) -> None:
        plain = function.func if isinstance(function, functools.partial) else function
        if not callable(function) or not isinstance(getattr(plain, "__name__", None), str):
            raise TypeError(f"a tool is a function, and not {function!r}")
        self.name: str = plain.__name__
        if not TOOL_NAME.fullmatch(self.name):
            raise ArgumentError(
                f"the tool {self.name!r} needs a __name__ of 1 to 64 ASCII letters, digits, "
                "underscores, dashes or dots"
            )
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the tool {self.name} is async: give a function that waits for it")
        if inspect.isgeneratorfunction(function):
            raise TypeError(f"the tool {self.name} is a generator: return a list instead")
        self._function = function
        with errors_named(f"the tool {self.name}"):
            self._describe(function, inspect.getdoc(plain) or "")

    def _describe(self, function: Function, text: str) -> None:
        docstring = docstring_parser.parse(text)
        self.description = checked(C_TEXT, (docstring.description or "").strip(), "docstring")

        # What a partial has fixed is not the model's to change.
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        self._parameters = [
            parameter
            for parameter in inspect.signature(function, eval_str=True).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in fixed
        ]
        descriptions = {each.arg_name: each.description for each in docstring.params}
        self._arguments = self._model_of_arguments(descriptions)
        kind = pydantic.TypeAdapter(self._arguments)
        self.schema = shown_schema(kind)
        self.grammar = grammar_of_arguments(enforced_schema(kind))

    def _model_of_arguments(self, descriptions: dict[str, str | None]) -> type[pydantic.BaseModel]:
        # Fields are numbered, since Pydantic keeps some names for itself.
        fields: dict[str, Any] = {}
        for number, parameter in enumerate(self._parameters):
            hint: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
            about: dict[str, Any] = {"alias": parameter.name}
            if description := descriptions.get(parameter.name):
                about["description"] = description
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"field{number}"] = (Annotated[hint, pydantic.Field(**about)], default)
        config = pydantic.ConfigDict(extra="forbid")
        return pydantic.create_model(self.name, __config__=config, **fields)

    def _apply(self, arguments: dict[str, Any]) -> object:
        values = self._arguments.model_validate_json(json.dumps(arguments))
        by_position, by_name = [], {}
        for parameter, (_, value) in zip(self._parameters, values, strict=True):
            if parameter.kind is parameter.POSITIONAL_ONLY:
                by_position.append(value)
            else:
                by_name[parameter.name] = value
        return self._function(*by_position, **by_name)

    def _check_finished(self, result: object) -> None:
        """This is the program's mistake, so it is the caller who is told, and not the model."""
        if isinstance(result, Coroutine):
            result.close()  # Or Python would warn that it was never awaited.
        if isinstance(result, Awaitable | AsyncGenerator):
            raise TypeError(f"the tool {self.name} is async: give a function that waits for it")
        if isinstance(result, Generator):
            raise TypeError(f"the tool {self.name} returned a generator: return a list instead")

    def run(self, call: Call) -> tuple[Call, str]:
        """The call with its outcome, and the text that the model gets for it."""
        try:
            result = self._apply(call.arguments)
        except Exception as error:
            log.warning("the tool %s failed, and the model is told so", self.name, exc_info=True)
            text = json.dumps({"error": f"{type(error).__name__}: {error}"})
            return dataclasses.replace(call, error=error, has_run=True), text
        self._check_finished(result)
        return dataclasses.replace(call, result=result, has_run=True), _text_of(result)


def _text_of(result: object) -> str:
    if not isinstance(result, str):
        try:
            plain = pydantic_core.to_jsonable_python(result, serialize_unknown=True)
            result = json.dumps(plain, ensure_ascii=False)
        except Exception:
            # The function has had its effect, so this must not look like its failure.
            result = repr(result)
    return result.encode(errors="backslashreplace").decode()


def tools_of(functions: Sequence[Function] | None) -> dict[str, Tool]:
    if callable(functions):
        raise TypeError("tools: give a list of functions")
    tools: dict[str, Tool] = {}
    for tool in map(Tool, () if functions is None else functions):
        if tools.setdefault(tool.name, tool) is not tool:
            raise ArgumentError(f"two tools are named {tool.name}")
        if len(tools) > _MOST_TOOLS:
            raise ArgumentError(f"tools: there are more than {_MOST_TOOLS}")
    return tools
