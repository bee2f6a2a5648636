"""Each interface on usual inputs and on large ones. Ten times the input should take at most ten times as long."""

from bench import contenders, report
from harness.endpoint import Endpoint
from harness.instance import assert_json_response
from sayso import Sayso


def _build_nested_args(count):
    return {"args": {"rows": [{"sku": f"SKU-{n}", "price": n / 4, "note": "late parcel"} for n in range(count)]}}


def _build_editable_fields(count):
    fields = {f"field{n}": {"type": "int", "min": 0} for n in range(count)}
    return {"args": dict.fromkeys(fields, 1), "editableFields": fields, "allowedActions": {"edit": True}}


SHAPES = {
    "A refund": {"args": {"orderId": "OR-123", "amount": 100}},
    "20 editable fields": _build_editable_fields(20),
    "200 editable fields": _build_editable_fields(200),
    "100 kB of nested args": _build_nested_args(1_900),
    "1 MB of nested args": _build_nested_args(19_000),
    "100 kB of non-Latin text": {"args": {"text": "返金 возврат استرداد 🙂 " * 2_400}},
    "1 MB of non-Latin text": {"args": {"text": "返金 возврат استرداد 🙂 " * 24_000}},
}
REPETITIONS = 7


def _measure_shape(instance, session, origin, shape):
    project, owner, ids = instance.create_project(evidenceSinkType="database"), instance.owner, []
    request = shape | {"action": {"name": "pay"}, "resumeUrl": origin.url}
    edit = dict.fromkeys(shape.get("editableFields", ()), 2)
    decision = {"decision": "edit", "editedArgs": edit} if edit else {}
    tool = {"name": "request_approval", "arguments": {"action": "pay", "args": shape["args"], "wait_seconds": 0}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
    headers = {"Authorization": f"Bearer {project.secret}", "Accept": "application/json, text/event-stream"}
    with Sayso(instance.url, project.secret) as client:
        calls = [
            lambda: ids.append(project.create_approval(**request)),
            lambda: owner.get_approval(ids[0]),
            lambda: session.get(f"/inbox/{ids[0]}").raise_for_status(),
            lambda: assert_json_response(owner.decide(ids.pop(), **decision)),
            lambda: client.request("pay", shape["args"], editable_fields=shape.get("editableFields")),
            lambda: _assert_tool_succeeded(
                assert_json_response(instance.http.post(f"{instance.url}/mcp", json=message, headers=headers))
            ),
        ]
        times = [report.measure_median_ms(call, REPETITIONS) for call in calls]
    show = ("-m", "sayso", "show", project.create_approval(**request))
    return [*times, report.measure_python_ms(*show, SAYSO_URL=instance.url, SAYSO_TOKEN=owner.secret)]


def _assert_tool_succeeded(response):
    assert not response["result"].get("isError"), response


def _measure_bulk(instance, session, size):
    project = instance.create_project()
    batches = [[project.create_approval() for _ in range(size)] for _ in range(3)]
    form = {"decision": "accept", "csrf": session.headers["X-CSRF-Token"]}

    def post(ids, **fields):
        session.post("/bulk", data=form | {"id": ids} | fields).raise_for_status()

    times = (
        report.measure_median_ms(lambda: post(batches[0]), 3),
        report.measure_median_ms(lambda: post(batches.pop(), confirmed=1), 3),
    )
    assert assert_json_response(project.get("/inbox/summary"))["pending"] == 0
    return [str(size), *times]


def _measure_project_lists(instance, session, size):
    for _ in range(size - len(assert_json_response(instance.owner.get("/projects"))["projects"])):
        instance.create_project().create_approval()
    paths = ("/api/v1/projects", "/api/v1/inbox", "/api/v1/inbox/summary", "/projects", "/inbox")
    return [
        f"{size:,}",
        *(report.measure_median_ms(lambda p=path: session.get(p).raise_for_status()) for path in paths),
    ]


def main():
    with (
        report.create_scratch_directory() as directory,
        contenders.start_sayso(directory / "interfaces") as server,
        Endpoint() as origin,
    ):
        instance = server.instance
        session = instance.open_session(instance.owner.email)
        report.print_table(
            ["p50, ms", "Create", "Read", "Page", "Decide and deliver", "SDK", "MCP", "`sayso show`"],
            [[name, *_measure_shape(instance, session, origin, shape)] for name, shape in SHAPES.items()],
        )
        report.print_table(
            ["Bulk, approvals", "Preview, ms", "Accept, ms"],
            [_measure_bulk(instance, session, size) for size in (20, 200)],
        )
        report.print_table(
            ["Projects", "API list, ms", "API inbox", "API summary", "Projects page", "Inbox page"],
            [_measure_project_lists(instance, session, size) for size in (100, 1000)],
        )


if __name__ == "__main__":
    main()
