"""Plain functions as tools."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import docstring_parser
import pydantic
import pydantic_core

from ._inputs import TEXT, checked
from ._jobs import log
from ._replies import Call
from ._schemas import grammar_of_arguments, schema_text

Function = Callable[..., object]


class Tool:
    """A function, with the schema of its signature and the words of its docstring."""

    def __init__(self, function: Function) -> None:
        plain = function.func if isinstance(function, functools.partial) else function
        if not callable(function) or not isinstance(getattr(plain, "__name__", None), str):
            raise TypeError(f"a tool is a function, and not {function!r}")
        self.name = checked(TEXT, plain.__name__, "a tool's name")
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the tool {self.name} is async: give a function that waits for it")
        docstring = docstring_parser.parse(inspect.getdoc(plain) or "")
        self.description = checked(TEXT, (docstring.description or "").strip(), "a docstring")

        # What a partial has fixed is not the model's to change.
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        self._function = function
        self._parameters = [
            parameter
            for parameter in inspect.signature(function, eval_str=True).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in fixed
        ]
        descriptions = {each.arg_name: each.description for each in docstring.params}
        try:
            self._arguments = self._model_of_arguments(descriptions)
            schema = schema_text(pydantic.TypeAdapter(self._arguments))
        except pydantic.PydanticUserError as error:
            raise TypeError(f"a parameter of the tool {self.name} has no JSON Schema") from error
        self.schema = checked(TEXT, schema, self.name)
        self.grammar = grammar_of_arguments(self.schema)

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

    def run(self, call: Call) -> tuple[Call, str]:
        """The call with its outcome, and the text that the model gets for it."""
        try:
            result = self._apply(call.arguments)
        except Exception as error:
            log.warning("the tool %s failed, and the model is told so", self.name, exc_info=True)
            text = json.dumps({"error": f"{type(error).__name__}: {error}"})
            return dataclasses.replace(call, error=error), text
        return dataclasses.replace(call, result=result), _text_of(result)


def _text_of(result: object) -> str:
    if not isinstance(result, str):
        try:
            plain = pydantic_core.to_jsonable_python(result, serialize_unknown=True)
            result = json.dumps(plain, ensure_ascii=False)
        except Exception:
            # The function has had its effect, so this must not look like its failure.
            result = repr(result)
    return result.encode(errors="backslashreplace").decode()


def tools_of(functions: Sequence[Function]) -> dict[str, Tool]:
    if callable(functions):
        raise TypeError("tools: give a list of functions")
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"two tools are named {tool.name}")
    return tools
