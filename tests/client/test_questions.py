"""Tests of `ask` in the Python and TypeScript clients."""

import asyncio
import json
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel

from harness.instance import assert_json_response
from harness.waiting import wait_until
from sayso.client import AsyncSayso, NotApproved, Sayso
from sayso.testing import Reviewer
from tests.client.test_typescript_gate import start_program, wait_for_approval_id


class Carrier(Enum):
    DHL = "dhl"
    UPS = "ups"


class Shipment(BaseModel, strict=True):
    carrier: Carrier
    day: date
    price: Decimal


@pytest.mark.filterwarnings("error:Sayso")
def test_ask_returns_typed_answer_despite_accept_rule(client, project, decide_in_background):
    project.set_rules(("true", {"decide": "accept"}))
    decide_in_background("respond", responseData={"carrier": "ups", "day": "2030-01-31", "price": "9.90"})
    expected_shipment = Shipment(carrier=Carrier.UPS, day=date(2030, 1, 31), price=Decimal("9.90"))
    assert client.ask("How?", schema=Shipment, allowed_actions={"accept": True}, timeout=20) == expected_shipment
    decide_in_background("reject", reason="Not today")
    with pytest.raises(NotApproved, match=r"not answered \(reject\). Reason: Not today"):
        client.ask("Which?", options=["DHL", "UPS"], timeout=20)


def test_question_is_withdrawn_on_timeout_and_cancellation_unless_it_has_key(instance, client, owner, project):
    async def cancel_question():
        async with AsyncSayso(instance.url, project.secret) as async_client:
            task = asyncio.create_task(async_client.ask("Which?", options=[1, 2]))
            await asyncio.to_thread(wait_for_approval_id, project)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(cancel_question())
    for key in (None, "question-1"):
        with pytest.raises(TimeoutError):
            client.ask("Which?", options=[0, False], timeout=0, idempotency_key=key)
    approvals = client.list("all")
    assert [approval["status"] for approval in approvals] == ["pending", "cancelled", "cancelled"]
    assert_json_response(owner.decide(approvals[0]["id"], "respond", responseData=False))
    assert client.ask("Which?", options=[0, False], timeout=5, idempotency_key="question-1") is False


def test_reviewer_double_answers_questions():
    client = Sayso(transport=(reviewer := Reviewer()))
    reviewer.answer(None).answer(Carrier.UPS).decide("respond", response="DHL").decide("respond", response="Later")
    assert client.ask("Which?", options=["DHL", None]) is None
    assert client.ask("Which?", options=list(Carrier)) is Carrier.UPS
    assert client.ask("Which?", options=["DHL", "UPS"]) == "DHL"
    assert client.ask("When?") == "Later"
    reviewer.answer("FedEx").answer("many").decide("respond", response="3").expire()
    for settings in ({"options": ["DHL"]}, {"schema": int}, {"schema": {"type": "integer"}}, {}):
        with pytest.raises(NotApproved):
            client.ask("Which?", **settings)
    for settings in ({"options": []}, {"options": "ab"}, {"options": [1, 1.0]}, {"options": [1], "schema": int}):
        with pytest.raises((TypeError, ValueError), match="options"):
            client.ask("Which?", **settings)


def test_typescript_ask_returns_typed_answer_and_withdraws_on_signal(owner, project, settings):
    code = """
        import { ask } from "sayso-client"; import { Reviewer } from "sayso-client/testing"; import { z } from "zod";
        const reviewer = new Reviewer().answer(null).answer("c").reject();
        const askWithDouble = () => reviewer.run(() => ask("Which?", { options: ["a", null] })).catch((e) => e.code);
        const answers = [await askWithDouble(), await askWithDouble(), await askWithDouble()];
        const schema = z.object({ email: z.email(), boxes: z.int().default(1) });
        console.log(JSON.stringify([...answers, await ask("Who?", { schema })]));
        await ask("Anything else?");
    """
    with start_program(code, settings) as process:
        approval_id = wait_for_approval_id(project)
        assert_json_response(owner.decide(approval_id, "respond", responseData={"email": "bo"}), 400)
        assert_json_response(owner.decide(approval_id, "respond", responseData={"email": "bo@example.com"}))
        expected_answers = [None, "not_approved", "not_approved", {"email": "bo@example.com", "boxes": 1}]
        assert json.loads(process.stdout.readline()) == expected_answers
        [approval] = wait_until(lambda: assert_json_response(project.get("/inbox", scope="open"))["items"])
        process.terminate()
        wait_until(lambda: project.poll(approval["id"])["status"] == "cancelled")
