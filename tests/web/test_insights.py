import re
from html import unescape

from harness.instance import assert_json_response
from sayso.domain.statistics import OutcomeStatistics
from tests.api.calls import cancel_approval
from tests.web.site import build_editable_envelope


def get_table_rows(html):
    """Return each row's request count and its percentages from Accepted to Expired, by name."""
    rows = re.findall(r'<th scope="row">([^<]*)</th>(.*?)</tr>', html, re.DOTALL)
    return {unescape(name): " ".join(re.findall(r"<td[^>]*>(.*?)</td>", cells)[:8]) for name, cells in rows}


def test_each_user_and_outcome_is_counted(reviewer, owner, project):
    colleague = project.add_member("user")
    project.set_rules(("true", {"quorum": 2}))
    fields = build_editable_envelope(allowedActions={"edit": True, "respond": True, "ignore": True})
    agreed, edited, overruled, responded, ignored, cancelled, withdrawn = (
        project.create_approval(**fields) for _ in range(7)
    )
    for approval_id in (agreed, edited, overruled):
        assert_json_response(owner.decide(approval_id), 202)
    assert_json_response(colleague.decide(agreed))
    assert_json_response(colleague.decide(edited, "edit", editedArgs={"amount": 40}), 202)
    assert_json_response(owner.decide(edited, final_sha256=owner.get_approval(edited)["votes"][-1]["final_sha256"]))
    assert_json_response(colleague.decide(overruled, "reject"))
    assert_json_response(colleague.decide(responded, "respond", response="Which order?"))
    assert_json_response(colleague.decide(ignored, "ignore"))
    assert_json_response(cancel_approval(owner, cancelled))
    assert_json_response(cancel_approval(project, withdrawn))
    assert_json_response(owner.call("PATCH", f"/users/{colleague.id}", {"name": "Renamed"}))

    assert get_table_rows(reviewer.get(f"/projects/{project.id}/insights").text) == {
        "send_refund": "7 15% 14% 14% 14% 14% 29% 0%",
        owner.email: "4 75% 0% 0% 0% 0% 25% 0%",
        f"Renamed <{colleague.email}>": "5 20% 20% 20% 20% 20% 0% 0%",
    }


def test_cancellation_or_revocation_prevents_rule_suggestion(reviewer, owner, project):
    last_ids = {}
    for action_name in ("cancelled", "revoked", "accepted"):
        for _ in range(20):
            last_ids[action_name] = project.create_approval(action={"name": action_name})
            owner.decide(last_ids[action_name])
    assert_json_response(cancel_approval(owner, project.create_approval(action={"name": "cancelled"})))
    assert_json_response(cancel_approval(owner, last_ids["revoked"]))

    html = reviewer.get(f"/projects/{project.id}/insights").text

    assert re.findall(r"Whenever <strong>(\w+)", html) == ["accepted"]
    assert get_table_rows(html)["revoked"].startswith("20 100%")
    assert "revoked before use: 1." in html


def test_percentages_sum_to_100():
    for counts in ((1, 1, 1), (1, 1, 1, 1, 1, 1, 1), (999, 1), (5, 5, 190), (3,)):
        percentages = OutcomeStatistics(dict(zip("abcdefg", counts, strict=False))).compute_percentages().values()
        assert sum(percentages) == 100
        assert all(abs(share - 100 * count / sum(counts)) < 1 for share, count in zip(percentages, counts, strict=True))
