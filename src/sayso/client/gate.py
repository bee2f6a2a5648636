"""The gate, through which every guarded call passes. The decorator, the adapters and the commands only translate.

`Gate.prepare` validates the args, applies defaults and removes hidden values. The `GatedCall` that it returns requests,
waits, consumes, validates the approved args again and reports the result.

A hook imports these modules on every tool call, so they import slow modules (dataclasses, decimal, hashlib, msgspec,
pydantic, random, uuid) only inside the functions that need them. A call with plain JSON that is accepted needs none.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from sayso.client import shutdown
from sayso.client.approved_args import Arguments, apply_approved_args, snapshot_arguments
from sayso.client.call_batch import wait_for_decisions
from sayso.client.envelope import Envelope, build_request_body, check_field_names
from sayso.client.errors import InvalidArguments, explain_refusal, format_validation_error
from sayso.client.field_specs import add_formats, build_field_specs
from sayso.client.gated_call import ApprovalRequest, GatedCall
from sayso.client.operations import IdempotencyMatch
from sayso.client.parameters import Parameters, Values
from sayso.client.paths import build_path_tree
from sayso.client.visible_args import remove_private_values, snapshot_values
from sayso.protocol.json_types import JsonObject

if TYPE_CHECKING:
    from sayso.client.core import BaseClient

__all__ = ["CallIdentity", "Gate", "GateOptions", "GatedCall", "check_options", "explain_refusal", "wait_for_decisions"]

# The server's limit for runId, agentId and toolName.
_MAX_NAME_LENGTH = 500


class GateOptions(Envelope, total=False):
    """Each callback receives all arguments of the call, or those that it names."""

    editable: Sequence[str]  # Parameter names or dotted paths. Their types and limits come from the tool's schema.
    hide: Sequence[str]  # Names or dotted paths that are not sent to the server, and reach the tool unchanged.
    context: str | Callable[..., str]  # Default: the tool's description.
    when: Callable[..., object]  # Approval is skipped only if this returns exactly False.
    idempotency_key: Callable[..., str]  # Replaces the call's identity.


class CallIdentity(NamedTuple):
    """With the tool's name and the args, identifies a call in every process that resumes its run."""

    run_id: str = ""
    agent: str = ""
    namespace: str = ""
    call_id: str = ""


def check_options(options: Mapping[str, Any]) -> None:
    """Raise TypeError for an unknown option. An adapter calls this before it knows the tool's parameters."""
    check_field_names(options, GateOptions.__optional_keys__)
    for name in ("when", "idempotency_key"):
        if options.get(name) is not None and not callable(options[name]):
            raise TypeError(f"{name} must be a function of the call's arguments.")


class Gate:
    """The gate of one tool. Raise TypeError if an option names a parameter that does not exist or cannot be edited."""

    def __init__(
        self,
        client: "BaseClient",
        name: str,
        parameters: Parameters,
        *,
        description: str | None = None,
        **options: Unpack[GateOptions],
    ) -> None:
        check_options(options)
        self.client, self.name, self.parameters = client, name, parameters
        envelope: Any = dict(options)
        self._hidden = build_path_tree(envelope.pop("hide", ()), parameters.schema)
        self._specs = add_formats(envelope.pop("editable_fields", None) or {}, parameters.schema)
        if editable := build_path_tree(envelope.pop("editable", ()), parameters.schema):
            self._specs = build_field_specs(name, parameters.schema, editable, self._hidden) | self._specs
        self._when = self._bind(envelope.pop("when", None))
        self._get_idempotency_key = self._bind(envelope.pop("idempotency_key", None))
        self._context = self._bind(envelope.pop("context", None) or envelope.get("context_markdown") or description)
        self._envelope: Envelope = envelope
        shutdown.install_signal_handlers()  # Now, because a tool often runs in a thread, which cannot install them.

    def _bind(self, option: Any) -> Any:
        if not callable(option):
            return option
        from sayso.client.callbacks import bind_callback

        return bind_callback(option, self.parameters)

    def prepare(
        self,
        args: Values,
        identity: CallIdentity | None = None,
        *,
        reports_result: bool = True,
        idempotency_key: str | None = None,
        match: IdempotencyMatch = "action",
    ) -> GatedCall:
        """Raise InvalidArguments if the tool would refuse `args`, or a reviewer could not be shown them.

        Without `identity` or an idempotency key, every call is a new request. `idempotency_key` is sent unchanged,
        with `match`.
        """
        try:
            if not isinstance(args, dict):
                raise ValueError("The arguments must be a JSON object.")
            values = self.parameters.resolve(args)
        except ValueError as error:
            raise InvalidArguments(format_validation_error(error)) from error
        if self._is_exempt(values):
            return GatedCall(self.client, Arguments(args, values, {}), None)
        proposed = snapshot_arguments(self.parameters, args, values, self._hidden)

        def apply_approval(approved_args: JsonObject) -> Arguments:
            return apply_approved_args(self.parameters, proposed, approved_args, self._hidden, self._specs)

        body = self._build_body(proposed, identity or CallIdentity())
        if self._get_idempotency_key:
            key = self._get_idempotency_key(proposed.values)
            if key is None or not str(key).strip():
                raise ValueError("The idempotency_key callback returned None or a blank string.")
            idempotency_key = f"{self.name} {key}"
        if idempotency_key is not None:
            request = ApprovalRequest(body, apply_approval, reports_result, idempotency_key, match, False)
        else:
            key = identity and self._hash_identity(identity, args, proposed.visible_args)
            request = ApprovalRequest(body, apply_approval, reports_result, key, "key", True)
        return GatedCall(self.client, proposed, request)

    def has_same_visible_args(self, first: Values, second: Values) -> bool:
        """Return whether a reviewer would see the same args for both."""
        first_args, second_args = (
            snapshot_values(values, self._hidden, self.parameters.schema)[1] for values in (first, second)
        )
        return first_args == second_args

    def _is_exempt(self, values: Values) -> bool:
        try:
            return self._when is not None and self._when(values) is False
        except Exception:
            shutdown.get_logger().exception("The when= callback of %s raised. Requesting approval.", self.name)
            return False

    def _build_body(self, proposed: Arguments, identity: CallIdentity) -> JsonObject:
        tool_name = identity.namespace and f"{identity.namespace}.{self.name}"
        names = {"agent_id": identity.agent, "tool_name": tool_name}
        envelope: Any = {field: name[:_MAX_NAME_LENGTH] for field, name in names.items() if name} | self._envelope
        if identity.run_id:
            envelope["origin"] = {"runId": identity.run_id[:_MAX_NAME_LENGTH], **envelope.get("origin", {})}
        envelope["context_markdown"] = self._context(proposed.values) if callable(self._context) else self._context
        envelope["editable_fields"] = {
            name: spec for name, spec in self._specs.items() if name in proposed.visible_args
        }
        body = build_request_body(self.name, None, envelope)
        body["action"]["args"] = proposed.visible_args
        return body

    def _hash_identity(self, identity: CallIdentity, args: Values, visible_args: JsonObject) -> str:
        """Hash the caller's args and not the validated ones, whose defaults can differ between processes."""
        import hashlib

        public_args = remove_private_values(args, visible_args, self._hidden)
        return hashlib.sha256(
            json.dumps([*identity, self.name, public_args], sort_keys=True, default=str).encode()
        ).hexdigest()
