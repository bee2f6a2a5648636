"""The sync and async clients. They differ only in the transport method that runs an operation."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, Unpack, overload

from sayso.client.core import BaseClient
from sayso.client.envelope import Envelope, build_request_body
from sayso.client.operations import build_result
from sayso.client.outcome import Outcome, ResultStatus
from sayso.protocol.exact_json import JsonObject

Scope = Literal["open", "closed", "all"]


@dataclass(frozen=True)
class _ApprovalHandle[Client]:
    client: Client = field(repr=False)
    id: str
    review_url: str
    replayed: bool  # True if the idempotency key matched an existing approval.

    @classmethod
    def from_response(cls, client: Client, response_body: JsonObject) -> Self:
        for warning in response_body.get("warnings", ()):
            warnings.warn(f"Sayso: {warning}", stacklevel=3)
        return cls(client, response_body["id"], response_body["reviewUrl"], response_body["replayed"])


class Approval(_ApprovalHandle["Sayso"]):
    def wait(self, timeout: float | None = None) -> Outcome:
        return self.client.wait(self.id, timeout)

    def consume(self) -> bool:
        return self.client.consume(self.id)

    def cancel(self, reason: str | None = None) -> Outcome:
        return self.client.cancel(self.id, reason)

    def report_result(self, status: ResultStatus, summary: str | None = None, url: str | None = None) -> None:
        self.client.report_result(self.id, status, summary, url)


class AsyncApproval(_ApprovalHandle["AsyncSayso"]):
    async def wait(self, timeout: float | None = None) -> Outcome:
        return await self.client.wait(self.id, timeout)

    async def consume(self) -> bool:
        return await self.client.consume(self.id)

    async def cancel(self, reason: str | None = None) -> Outcome:
        return await self.client.cancel(self.id, reason)

    async def report_result(self, status: ResultStatus, summary: str | None = None, url: str | None = None) -> None:
        await self.client.report_result(self.id, status, summary, url)


class Sayso(BaseClient):
    """The blocking client. It is thread-safe. Every method can raise WrongKey, Unreachable or RequestRefused."""

    def request(
        self,
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Approval:
        """Create an approval. After a restart, the same `idempotency_key` returns the existing approval."""
        operation = self.operations.request(build_request_body(action, args, envelope), idempotency_key)
        return Approval.from_response(self, self.transport.run(operation))

    @overload
    def ask[Answer](
        self,
        question: str,
        *,
        options: Sequence[Answer],
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Answer: ...

    @overload
    def ask[Answer](
        self,
        question: str,
        *,
        schema: type[Answer],
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Answer: ...

    @overload
    def ask(
        self,
        question: str,
        *,
        schema: object,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Any: ...

    @overload
    def ask(
        self,
        question: str,
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> str: ...

    def ask(
        self,
        question: str,
        *,
        options: Sequence[Any] | None = None,
        schema: object = None,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Any:
        """Return the answer: one of `options`, a value of `schema` (a type or a JSON Schema), or else the text.

        Raise NotApproved if the question closes without a valid answer, and TimeoutError after `timeout` seconds.
        A question without an `idempotency_key` is withdrawn when the caller stops waiting.
        """
        from sayso.client.questions import QuestionCall

        call = QuestionCall(self, question, options, schema, idempotency_key, envelope)
        call.authorize(timeout)
        return call.get_answer()

    def get(self, approval_id: str) -> Outcome:
        return self.transport.run(self.operations.get(approval_id))

    def wait(self, approval_id: str, timeout: float | None = None) -> Outcome:
        """Block until the approval closes. Raise TimeoutError after `timeout` seconds; the approval stays open."""
        return self.transport.run(self.operations.wait(approval_id, timeout))

    def consume(self, approval_id: str) -> bool:
        """Mark the approval as used. Return True only for the first use; run the action only in that case."""
        return self.transport.run(self.operations.consume(approval_id))

    def cancel(self, approval_id: str, reason: str | None = None) -> Outcome:
        return self.transport.run(self.operations.cancel(approval_id, reason))

    def report_result(
        self, approval_id: str, status: ResultStatus, summary: str | None = None, url: str | None = None
    ) -> None:
        """Record how the approved action ended. The decorator and the adapters do this by themselves."""
        self.transport.run(self.operations.report(build_result(approval_id, status, summary, url)))

    def list(self, scope: Scope = "open", *, search: str = "", limit: int = 50) -> list[JsonObject]:
        """Return at most `limit` of the project's approvals, newest first."""
        return self.transport.run(self.operations.list(scope, search, limit))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()


class AsyncSayso(BaseClient):
    """The asyncio client. It has the same methods as `Sayso`."""

    async def request(
        self,
        action: str,
        args: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> AsyncApproval:
        operation = self.operations.request(build_request_body(action, args, envelope), idempotency_key)
        return AsyncApproval.from_response(self, await self.transport.arun(operation))

    @overload
    async def ask[Answer](
        self,
        question: str,
        *,
        options: Sequence[Answer],
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Answer: ...

    @overload
    async def ask[Answer](
        self,
        question: str,
        *,
        schema: type[Answer],
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Answer: ...

    @overload
    async def ask(
        self,
        question: str,
        *,
        schema: object,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Any: ...

    @overload
    async def ask(
        self,
        question: str,
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> str: ...

    async def ask(
        self,
        question: str,
        *,
        options: Sequence[Any] | None = None,
        schema: object = None,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        **envelope: Unpack[Envelope],
    ) -> Any:
        from sayso.client.questions import QuestionCall

        call = QuestionCall(self, question, options, schema, idempotency_key, envelope)
        await call.aauthorize(timeout)
        return call.get_answer()

    async def get(self, approval_id: str) -> Outcome:
        return await self.transport.arun(self.operations.get(approval_id))

    async def wait(self, approval_id: str, timeout: float | None = None) -> Outcome:
        return await self.transport.arun(self.operations.wait(approval_id, timeout))

    async def consume(self, approval_id: str) -> bool:
        return await self.transport.arun(self.operations.consume(approval_id))

    async def cancel(self, approval_id: str, reason: str | None = None) -> Outcome:
        return await self.transport.arun(self.operations.cancel(approval_id, reason))

    async def report_result(
        self, approval_id: str, status: ResultStatus, summary: str | None = None, url: str | None = None
    ) -> None:
        await self.transport.arun(self.operations.report(build_result(approval_id, status, summary, url)))

    async def list(self, scope: Scope = "open", *, search: str = "", limit: int = 50) -> list[JsonObject]:
        return await self.transport.arun(self.operations.list(scope, search, limit))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.aclose()
