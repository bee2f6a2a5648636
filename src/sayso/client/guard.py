"""`@client.requires_approval`: translates between a Python function and the gate."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import Any, Unpack

from sayso.client.core import BaseClient
from sayso.client.errors import InvalidArguments, NotApproved, RequestRefused, Unreachable, WrongKey
from sayso.client.gate import Gate, GatedCall, GateOptions, explain_refusal
from sayso.client.hints import FunctionParameters, is_injected
from sayso.client.paths import to_path_list

_REFUSALS = (NotApproved, InvalidArguments, Unreachable, WrongKey, RequestRefused)


def guard_function(
    client: BaseClient,
    function: Callable[..., Any],
    *,
    name: str | None = None,
    tell_model: bool = False,
    summary: Callable[[Any], str] | None = None,
    **options: Unpack[GateOptions],
) -> Callable[..., Any]:
    if not inspect.isroutine(function) or inspect.isasyncgenfunction(function):
        raise TypeError("requires_approval must be the innermost decorator of a function or method.")
    if "editable_fields" in options:
        raise TypeError("Use editable= instead of editable_fields=. The limits come from the type hints.")
    hidden_paths = to_path_list(options.get("hide", ()))
    parameters = FunctionParameters(function, options.get("editable", ()), hidden_paths)
    options["hide"] = [*hidden_paths, *_find_implicit_parameters(function, list(parameters.signature.parameters))]
    gate = Gate(client, name or function.__name__, parameters, description=inspect.getdoc(function), **options)
    refusals_to_explain = _REFUSALS if tell_model else ()

    def execute(call: GatedCall) -> Any:
        args, kwargs = parameters.build_call_arguments(call.values)
        with call.record_failure():
            result = function(*args, **kwargs)
        # The action of a coroutine or a generator has not happened yet.
        if inspect.iscoroutine(result):
            return await_result(call, result)
        return iterate_result(call, result) if inspect.isgenerator(result) else complete_call(call, result)

    async def await_result(call: GatedCall, coroutine: Coroutine[Any, Any, Any]) -> Any:
        with call.record_failure():
            return complete_call(call, await coroutine)

    def iterate_result(call: GatedCall, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        with call.record_failure():
            return complete_call(call, (yield from generator))

    def complete_call(call: GatedCall, result: Any) -> Any:
        result_summary = None
        if summary:
            with suppress(Exception):  # The action has succeeded, so reporting must not fail it.
                result_summary = summary(result)
        call.report("succeeded", result_summary)
        return (
            f"{call.edit_notice}\n{result}" if tell_model and call.edit_notice and isinstance(result, str) else result
        )

    @functools.wraps(function)
    def call_sync(*args: Any, **kwargs: Any) -> Any:
        try:
            call = gate.prepare(parameters.bind(args, kwargs))
            call.authorize()
        except refusals_to_explain as error:
            return explain_refusal(error)
        return execute(call)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        try:
            call = gate.prepare(parameters.bind(args, kwargs))
            await call.aauthorize()
        except refusals_to_explain as error:
            return explain_refusal(error)
        return await execute(call)

    return call_async if inspect.iscoroutinefunction(function) else call_sync


def _find_implicit_parameters(function: Callable[..., Any], names: list[str]) -> list[str]:
    """Return the receiver of a method, and the parameters that a framework injects."""
    return [*({"self", "cls"} & set(names[:1])), *(name for name in names if is_injected(function, name))]
