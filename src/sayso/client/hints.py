"""Reads a function's type hints: the schemas of its parameters, and which parameters a framework injects."""

import inspect
import typing
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Annotated, Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from sayso.client.callbacks import get_signature
from sayso.client.field_specs import build_field_specs
from sayso.client.parameters import Parameters, Values
from sayso.client.paths import build_path_tree, to_path_list
from sayso.protocol.exact_json import JsonObject

_FRAMEWORK_PACKAGES = {"agents", "fastmcp", "langchain", "langchain_core", "langgraph", "mcp", "pydantic_ai"}
_INJECTED_TYPE_NAMES = {
    "Context",
    "InjectedToolArg",
    "RunContext",
    "RunContextWrapper",
    "RunnableConfig",
    "ToolContext",
    "ToolRuntime",
}


class FunctionParameters(Parameters):
    """The parameters of a plain function, which receives its caller's values without validation.

    Only the hints that the paths in `editable` and `hide` need are resolved, because others may not be resolvable.
    """

    def __init__(self, function: Callable[..., Any], editable: Sequence[str] = (), hide: Sequence[str] = ()) -> None:
        self.signature = get_signature(function)
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        properties: JsonObject = {name: {} for name in self.signature.parameters}
        paths = dict.fromkeys([path for path in to_path_list(hide) if "." in path], "have hidden fields")
        for path, purpose in (paths | dict.fromkeys(to_path_list(editable), "be editable")).items():
            name = path.partition(".")[0]
            try:
                self._adapters[name] = TypeAdapter(_resolve_type_hint(function, name))
                properties[name] = self._adapters[name].json_schema(schema_generator=_LenientSchemaGenerator)
            except (TypeError, NameError, PydanticUserError) as error:
                raise TypeError(f"The parameter {name} of {function.__name__} cannot {purpose}: {error}") from None
        super().__init__({"type": "object", "properties": properties})

    def bind(self, args: tuple[Any, ...], kwargs: Values) -> Values:
        arguments = self.signature.bind(*args, **kwargs)
        _apply_defaults(arguments)
        return arguments.arguments

    def resolve(self, args: Values) -> Values:
        return args

    def convert_edited_value(self, name: str, value: Any) -> Any:
        return self._adapters[name].validate_python(value, strict=False)

    def build_call_arguments(self, values: Values) -> tuple[tuple[Any, ...], Values]:
        arguments = self.signature.bind_partial()
        arguments.arguments.update(values)
        return arguments.args, arguments.kwargs


class _LenientSchemaGenerator(GenerateJsonSchema):
    """Describes a field of an arbitrary type, such as a hidden connection, as `{}` instead of raising."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonObject:
        return {}


def editable_fields(function: Callable[..., Any], *paths: str) -> dict[str, JsonObject]:
    """Return an envelope's `editable_fields` for the parameters or dotted `paths` of `function`."""
    schema = FunctionParameters(function, paths).schema
    return build_field_specs(function.__name__, schema, build_path_tree(paths, schema))


def _resolve_type_hint(function: Callable[..., Any], name: str, unresolved_names: Sequence[str] = ()) -> Any:
    parameter = get_signature(function).parameters.get(name)
    if parameter is None or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError("it does not exist, or it is variadic.")
    if parameter.annotation is parameter.empty:
        raise TypeError("it has no type hint.")
    # Resolve only this hint, because the others may refer to names that are imported under TYPE_CHECKING.
    holder = type("Holder", (), {"__annotations__": {name: parameter.annotation}})
    namespaces = inspect.unwrap(function).__globals__, dict.fromkeys(unresolved_names, object)
    hint = typing.get_type_hints(holder, *namespaces, include_extras=True)[name]
    return Annotated[hint, parameter.default] if isinstance(parameter.default, FieldInfo) else hint


def is_injected(function: Callable[..., Any], name: str, unresolved_names: Sequence[str] = ()) -> bool:
    """Return whether the parameter `name` is a framework's context, or is annotated as hidden from the model."""
    try:
        hint = _resolve_type_hint(function, name, unresolved_names)
    except (TypeError, AttributeError):
        return False
    except NameError as error:
        # The name is defined later or under TYPE_CHECKING. Retry with a placeholder, because the hint may
        # still contain a marker such as InjectedToolArg.
        if error.name is None or error.name in unresolved_names:
            return False
        if error.name in _INJECTED_TYPE_NAMES - {"Context"}:
            return True
        return is_injected(function, name, [*unresolved_names, error.name])
    parts = (
        [hint, *typing.get_args(hint)] if typing.get_origin(hint) in (Annotated, typing.Union, UnionType) else [hint]
    )
    unsubscripted_parts = [typing.get_origin(part) or part for part in parts]
    classes = (
        base for part in unsubscripted_parts for base in (part if isinstance(part, type) else type(part)).__mro__
    )
    return any(
        base.__name__ in _INJECTED_TYPE_NAMES and base.__module__.partition(".")[0] in _FRAMEWORK_PACKAGES
        for base in classes
    )


def _apply_defaults(arguments: inspect.BoundArguments) -> None:
    arguments.apply_defaults()
    for name, value in arguments.arguments.items():
        if isinstance(value, FieldInfo):
            if value.is_required():
                raise TypeError(f"The argument {name} is missing.")
            arguments.arguments[name] = value.get_default(call_default_factory=True)
