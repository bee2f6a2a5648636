import json

from starlette.testclient import TestClient

from sayso.evidence.configuration_events import build_configuration_event
from sayso.receiver.app import build_app
from sayso.receiver.authentication import TokenAuthenticator
from sayso.receiver.event_store import EventStore


def test_receiver_checks_and_shows_configuration_events(tmp_path):
    def create_client():
        app = build_app(store := EventStore(tmp_path), TokenAuthenticator("a-long-token"), None)
        return store, TestClient(app, headers={"Authorization": "Bearer a-long-token"})

    event = build_configuration_event("prj_1", "rules_saved", 1_800_000_000_000, None, {"rules": ["<b>refunds"]})
    record = {"spec": "sayso.log.v1", "log": "sayso/prj_1", "configuration_events": [event]}
    store, client = create_client()
    for invalid_body in (json.dumps(record).replace("refunds", "other"), json.dumps(record | {"log": "sayso/prj_2"})):
        assert client.post("/events", content=invalid_body).status_code == 400
    receipts = [client.post("/events", json=record).json() for _ in range(2)]
    assert receipts[0] == receipts[1]
    assert client.get("/configuration", headers={"Authorization": ""}).status_code == 401
    store.close()

    for path in tmp_path.glob(".index*"):
        path.unlink()
    store, client = create_client()
    page = client.get("/configuration").text
    assert (page.count("rules_saved"), "refunds" in page, "<b>" in page) == (1, True, False)
    (tmp_path / f"{receipts[0]['event_id']}.json").write_text("{}")
    assert "deleted or altered" in client.get("/configuration").text
    store.close()
