"""Asks a question, and converts the response to the caller's type."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sayso.client.approved_args import Arguments
from sayso.client.envelope import Envelope, build_request_body, convert_to_json
from sayso.client.errors import NotApproved, format_validation_error
from sayso.client.gated_call import ApprovalRequest, GatedCall
from sayso.client.operations import Operation
from sayso.client.outcome import Outcome
from sayso.protocol.canonical import encode_canonical
from sayso.protocol.errors import SaysoError
from sayso.protocol.exact_json import JsonObject, dumps, loads

if TYPE_CHECKING:
    from sayso.client.core import BaseClient

QUESTION_ACTION = "ask_user"
_LOOKAROUND = re.compile(r"\(\?<?[=!]")

type AnswerParser = Callable[[Outcome], Any]


def build_options_schema(options: Sequence[Any]) -> JsonObject:
    if isinstance(options, str | bytes | Mapping) or not (values := convert_to_json(list(options))):
        raise ValueError("options must be a non-empty list.")
    if len(set(map(encode_canonical, values))) < len(values):
        raise ValueError("options must not have duplicates.")
    return {"enum": values}


def build_question_body(question: str, schema: JsonObject | None, envelope: Envelope) -> JsonObject:
    if not isinstance(question, str) or not question.strip():
        raise ValueError("question must be a non-blank string.")
    if reserved_names := sorted(envelope.keys() & {"resume_schema", "editable_fields"}):
        raise TypeError(f"{reserved_names[0]} does not apply to a question. Pass options or schema.")
    fields = envelope.copy()
    # Without accept, neither a rule nor a grant can close the question in place of an answer.
    fields["allowed_actions"] = {**envelope.get("allowed_actions", {}), "accept": False, "edit": False, "respond": True}
    if schema is not None:
        fields["resume_schema"] = schema
    return build_request_body(QUESTION_ACTION, {"question": question}, fields)


class QuestionCall(GatedCall):
    """`authorize` waits for the response and consumes nothing. Then `get_answer` returns it."""

    def __init__(
        self,
        client: "BaseClient",
        question: str,
        options: Sequence[Any] | None,
        schema: Any,
        idempotency_key: str | None,
        envelope: Envelope,
    ) -> None:
        if idempotency_key is not None and not str(idempotency_key).strip():
            raise ValueError("idempotency_key is blank.")
        json_schema, self._parse_answer = _describe_answer(options, schema)
        self._is_withdrawable = idempotency_key is None
        body, arguments = build_question_body(question, json_schema, envelope), Arguments({}, {}, {})
        request = ApprovalRequest(body, lambda _: arguments, False, idempotency_key, "action", self._is_withdrawable)
        super().__init__(client, arguments, request)

    def acquire(
        self,
        timeout: float | None = None,
        on_wait: Callable[[], object] | None = None,
        before_consume: Callable[[], object] | None = None,
    ) -> Operation[None]:
        try:
            with self.track_wait():
                yield from self.create_approval()
                if on_wait:
                    on_wait()
                yield from self.wait_for_decision(timeout)
        except TimeoutError:
            if not self._is_withdrawable:
                raise
            with suppress(SaysoError):  # Its key is random, so no later call could read the answer.
                yield from self._withdraw()
            raise TimeoutError(f"Timed out waiting for an answer to {self.approval_id}.") from None

    def get_answer(self) -> Any:
        outcome = self.outcome
        assert outcome is not None
        if outcome.decision != "respond" or outcome.response is None:
            reason = f" Reason: {outcome.reason}" if outcome.reason else ""
            raise NotApproved(outcome, f"The question was not answered ({outcome.decision or outcome.status}).{reason}")
        try:
            return self._parse_answer(outcome)
        except ValueError as error:
            message = f"The reply is not a valid answer: {format_validation_error(error)} Reply: {outcome.response}"
            raise NotApproved(outcome, message) from error


def _describe_answer(options: Sequence[Any] | None, schema: Any) -> tuple[JsonObject | None, AnswerParser]:
    if options is not None and schema is not None:
        raise TypeError("Pass either options or schema, not both.")
    if options is not None:
        json_schema = build_options_schema(options)
        options_by_json = dict(zip(map(encode_canonical, json_schema["enum"]), options, strict=True))
        return json_schema, lambda outcome: _select_option(options_by_json, outcome)
    if schema is None:
        return None, lambda outcome: outcome.response
    if isinstance(schema, Mapping):
        return dict(schema), _get_response_data
    from pydantic import TypeAdapter

    adapter = TypeAdapter(schema)
    return _remove_lookarounds(adapter.json_schema()), lambda outcome: adapter.validate_json(_encode_answer(outcome))


def _encode_answer(outcome: Outcome) -> bytes:
    """A text response counts as a string."""
    return dumps(outcome.response_data if outcome.has_response_data else outcome.response)


def _select_option(options_by_json: dict[bytes, Any], outcome: Outcome) -> Any:
    if (answer_json := encode_canonical(loads(_encode_answer(outcome)))) not in options_by_json:
        raise ValueError("It is not one of the options.")
    return options_by_json[answer_json]


def _get_response_data(outcome: Outcome) -> Any:
    if not outcome.has_response_data:
        raise ValueError("It is text that was not validated against the schema.")
    return outcome.response_data


def _remove_lookarounds(schema: Any) -> Any:
    """The server does not support them, and Pydantic emits one for Decimal. The type still validates the answer."""
    if isinstance(schema, list):
        return list(map(_remove_lookarounds, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        name: _remove_lookarounds(value)
        for name, value in schema.items()
        if not (name == "pattern" and isinstance(value, str) and _LOOKAROUND.search(value))
    }
