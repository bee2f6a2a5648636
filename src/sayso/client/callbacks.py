"""Calls the `when`, `context` and `idempotency_key` callbacks with a tool's arguments."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from sayso.client.parameters import Parameters, Values


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Since Python 3.14, an unquoted hint may refer to an undefined name. Keep such hints as forward references."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def bind_callback(callback: Callable[..., Any], tool_parameters: Parameters) -> Callable[[Values], Any]:
    """Adapt `callback` to take a call's values.

    It receives the arguments that it names, by keyword. If it names none of them, it receives them by position.
    """
    parameters, tool_names = get_signature(callback).parameters.values(), tool_parameters.schema.property_names
    kinds = {parameter.kind for parameter in parameters}
    matched_names, unmatched_names = [], []
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        if parameter.name in tool_names:
            matched_names.append(parameter.name)
        elif parameter.default is parameter.empty:
            unmatched_names.append(parameter.name)
    if matched_names and unmatched_names:
        raise TypeError(f"The callback requires {unmatched_names[0]}, but the guarded function has no such parameter.")

    def call_by_position(values: Values) -> Any:
        args, kwargs = tool_parameters.build_call_arguments(values)
        return callback(*args, **kwargs)

    if not matched_names and (unmatched_names or inspect.Parameter.VAR_POSITIONAL in kinds):
        return call_by_position
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return lambda values: callback(**dict.fromkeys(matched_names) | values)
    return lambda values: callback(**{name: values.get(name) for name in matched_names})
