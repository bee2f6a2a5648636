import pytest

from harness.engines import sqlite_engine
from harness.instance import run_sayso
from harness.nested_requests import LINES, ORDER, ORDER_REQUEST
from sayso.cli.edits import build_edited_args
from sayso.protocol.errors import InvalidFieldError

engine = sqlite_engine


def test_decide_sets_nested_fields_and_removes_rows_by_path(instance, owner, project):
    settings = {"SAYSO_URL": instance.url, "SAYSO_TOKEN": owner.secret}
    approval_id = project.create_approval(**ORDER_REQUEST)
    options = ["--remove-row=order.lines.0", "--arg=order.lines.1.quantity=3", "--arg=order.city=42"]
    result = run_sayso("decide", approval_id, "edit", *options, "--arg=order.due=2031-03-02 8:00Z", **settings)
    assert result.returncode == 0, result.stderr
    assert project.poll(approval_id)["editedArgs"]["order"] == ORDER | {
        "city": "42",
        "due": "2031-03-02T08:00:00Z",
        "lines": [LINES[1] | {"quantity": 3}, LINES[2]],
    }
    output = run_sayso("show", approval_id, **settings).stdout
    assert "Removed row order.lines.0: " in output
    assert "Changed order.lines.1.quantity: from 2 to 3" in output


@pytest.mark.parametrize(
    ("arg_pairs", "row_paths", "message"),
    [
        (["order.id=2"], [], "order.id: is locked"),
        (["order.gift.text=Hi"], [], "its parent is not an object"),
        (["order.lines.3.quantity=1"], [], "needs a row index below 3"),
        (["order.lines.0={}"], [], "is a row"),
        (["order.lines.1.quantity=10"], ["order.lines.0"], "order.lines.1.quantity: must be at most 9"),
        (["order.lines=[]"], ["order.lines.0"], "is inside order.lines"),
        ([], ["order.city"], "is not a row"),
    ],
)
def test_invalid_path_or_value_is_rejected(arg_pairs, row_paths, message):
    with pytest.raises(InvalidFieldError, match=message):
        build_edited_args(ORDER_REQUEST, {"order": ORDER}, arg_pairs, row_paths)


def test_row_indexes_refer_to_the_displayed_args():
    row_paths = ["order.lines.0", "order.lines.1", " order.lines.0"]
    assert build_edited_args(ORDER_REQUEST, {"order": ORDER}, [], row_paths)["order"]["lines"] == LINES[2:]
