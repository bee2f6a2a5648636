"""Period exports that are built without a server. The log has one event an hour, so an index is also a time."""

import codecs
import json

import pytest

from harness.evidence import (
    BASE_TIME_MS,
    PROJECT,
    SIGNER,
    build_chain,
    build_erasure_record,
    build_log_records,
    encode_lines,
    get_problem_kinds,
    rehash_events,
)
from sayso.evidence.checkpoints import Signer, get_log_name
from sayso.evidence.configuration_events import build_configuration_event
from sayso.protocol.exact_json import dumps
from sayso.protocol.times import HOUR, to_iso
from tests.verify.period_builder import Log, sign_lines, verify_files
from tests.verify.test_signatures import History


def get_time(hour):
    return BASE_TIME_MS + hour * HOUR


def build_timed_chain(first_hour, project_id=PROJECT):
    chain = build_chain(100 + first_hour)
    for hour, event in enumerate(chain, first_hour):
        event["occurred_at"], event["origin"]["projectId"] = to_iso(get_time(hour)), project_id
    return rehash_events(chain)


EVENTS = [event for hour in range(0, 18, 3) for event in build_timed_chain(hour)]
LOG = Log(EVENTS)
# It holds the end of the second chain, the whole third chain and the start of the fourth.
PERIOD = (get_time(4), get_time(10))
FORKED_LOG = Log([*build_timed_chain(0), *EVENTS[3:]])


def export_period(log=LOG, omissions=None, **options):
    return log.export(PERIOD, range(2, 13), omissions={"outside": [2, 10, 11, 12]} | (omissions or {}), **options)


EXPORT = export_period()


def get_report(*files, options=(), notes=()):
    exit_code, report, _ = verify_files(files, options, notes)
    assert exit_code == bool(report["problems"])
    return report


def get_kinds(*files, **arguments):
    return get_problem_kinds(get_report(*files, **arguments))


def test_honest_period_passes_and_prints_period_and_counts():
    export = export_period(omissions={"erased": [6, 7, 8], "withheld": [9]})
    exit_code, report, text = verify_files([export])
    assert (exit_code, report["scope"], report["erased_approval_ids"]) == (0, "period", [EVENTS[6]["approval_id"]])
    assert text.splitlines()[:3] == [
        "Verified: 3 events of 1 approval. No event of the period is missing.",
        f"Period of {SIGNER.key.log}, from {to_iso(PERIOD[0])} until {to_iso(PERIOD[1])}: 2 events of 1 approval.",
        "  Entries without their events: 3 erased, 1 withheld, 4 in the margins outside the period.",
    ]


def test_open_chain_and_unfinished_period_are_stated():
    export = Log(EVENTS[:10]).export(PERIOD, range(3, 10), exported_at=to_iso(get_time(9) + 1))
    exit_code, report, text = verify_files([export])
    assert (exit_code, report["periods"][0]["proven_until"]) == (0, to_iso(get_time(9) + 1))
    assert "It had not ended when it was exported" in text
    assert "How the chains that are open at the export's end (1) end." in report["not_checked"]


def test_empty_period_passes():
    between_events = LOG.export((get_time(2) + 1, get_time(3)), range(3, 4), omissions={"outside": [3]})
    for export in (between_events, LOG.export((get_time(30), get_time(40)), range(18, 18))):
        report = get_report(export)
        assert (report["scope"], report["periods"][0]["events"]) == ("period", 0)
    assert get_report(Log([]).export(PERIOD, range(0)))["scope"] == "period"


def test_line_endings_and_bom_are_ignored():
    assert get_report([codecs.BOM_UTF8 + EXPORT[0], b"", *(line + b" \r" for line in EXPORT[1:])])["ok"]


@pytest.mark.parametrize("options", [(), ("partial",)])
def test_deleted_approval_is_named_with_or_without_partial(options):
    approval_id = EVENTS[6]["approval_id"]
    lines = [line for line in EXPORT if json.loads(line).get("approval_id") != approval_id]
    for export, expected_kinds in ((lines, {"deleted", "export_altered"}), (sign_lines(lines[:-1]), {"deleted"})):
        report = get_report(export, options=options)
        assert get_problem_kinds(report) == expected_kinds
        assert {problem.get("approval_id") for problem in report["problems"]} - {None} == {approval_id}


def test_every_removal_repetition_swap_and_truncation_fails():
    export = LOG.export((get_time(4), get_time(6)), range(4, 7), context=[3], omissions={"outside": [6]})
    assert get_report(export)["ok"]
    for index, line in enumerate(export):
        before, after = export[:index], export[index + 1 :]
        variants = [before + after, [*before, line, line, *after], [*before, line.replace(b"1", b"2", 1), *after]]
        if after:
            variants += [[*before, after[0], line, *after[1:]], [*before, line]]
        for lines in variants:
            assert not get_report(lines, options=("partial", "unlogged"))["ok"], index


def test_removing_period_records_does_not_downgrade_export():
    events = [line for line in EXPORT if b'"record"' not in line]
    for lines in (EXPORT[1:], EXPORT[1:-1], events):
        assert not get_report(lines, options=("partial", "unlogged"))["ok"]
    assert get_kinds([*EXPORT, dumps(EVENTS[6])]) == get_kinds([dumps(EVENTS[6]), *EXPORT]) == {"outside_export"}


def test_truncation_fails_without_key_and_another_key_is_rejected():
    assert verify_files([EXPORT], keys=[])[1]["scope"] == "chains"
    assert get_problem_kinds(verify_files([EXPORT[:-1]], keys=[])[1]) == {"truncated"}
    assert get_kinds(export_period(Log(EVENTS, Signer(SIGNER.key.log, b"x" * 32)))) == {"signature"}


@pytest.mark.parametrize(
    ("export", "expected_kinds"),
    [
        (LOG.export(PERIOD, range(6, 13)), {"period_bound"}),
        (LOG.export(PERIOD, range(3, 9)), {"period_bound"}),
        (LOG.export(PERIOD, range(3, 12), lower_bound=None), {"period_bound"}),
        (LOG.export(PERIOD, range(3, 12), upper_bound=None), {"period_bound"}),
        (LOG.export(PERIOD, range(3, 12), lower_bound=LOG.sign_timed_checkpoint(2)), {"log_cut"}),
        (LOG.export(PERIOD, range(3, 12), lower_bound=FORKED_LOG.sign_timed_checkpoint(3)), {"rewritten"}),
        (LOG.export(PERIOD, range(3, 12), checkpoint=FORKED_LOG.sign_checkpoint(18)), {"rewritten"}),
        (LOG.export(PERIOD, range(3, 12), exported_at="tomorrow"), {"signature"}),
        (LOG.export(PERIOD, range(4, 12)), {"missing"}),
        (export_period(omissions={"erased": [8]}), {"not_as_logged"}),
        (export_period(omissions={"erased": [15]}), {"not_logged"}),
        (export_period(omissions={"missing": [9]}), {"gap"}),
        (sign_lines([*EXPORT[:-1], dumps(build_timed_chain(40)[0])]), {"not_logged"}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, set) else "export",
)
def test_false_statement_fails_though_signed_with_key(export, expected_kinds):
    assert get_kinds(export) == expected_kinds


def test_margin_entry_inside_period_is_named_and_fails_against_its_event():
    export = export_period(omissions={"outside": [2, 6, 7, 8, 10, 11, 12]}, sink="http")
    assert f"inside the period (3), e.g. of {EVENTS[6]['approval_id']}" in " ".join(get_report(export)["not_checked"])
    assert get_kinds(export, map(dumps, EVENTS)) == {"period_bound"}


def test_several_periods_and_projects_verify_in_one_run():
    later_export = LOG.export((get_time(10), get_time(18)), range(10, 18), context=[9])
    signer = Signer(get_log_name("prj_" + "2" * 32), b"o" * 32)
    other_export = Log(build_timed_chain(4, "prj_" + "2" * 32), signer).export(PERIOD, range(3))
    for files in ([later_export, other_export, EXPORT], [later_export + other_export + EXPORT]):
        exit_code, report, _ = verify_files(files, keys=[SIGNER.key, signer.key])
        assert (exit_code, report["scope"], report["events"]) == (0, "period", 18)
        assert [period["events"] for period in report["periods"]] == [8, 6, 3]
    assert get_kinds(EXPORT, other_export) == {"unknown_log", "not_logged"}
    assert get_kinds(later_export, export_period(FORKED_LOG)) == {"rewritten"}


@pytest.mark.parametrize("size", [1, 2, 7, 13, 15, 18])
def test_kept_checkpoint_is_tied_by_range_consistency_proof_or_log(size):
    note, forked_note = LOG.sign_checkpoint(size), FORKED_LOG.sign_checkpoint(size)
    assert get_kinds(EXPORT, notes=[note]) == ({"no_consistency_proof"} if size in (1, 15) else set())
    for files in ([export_period(since=size)], [EXPORT, [dumps(build_log_records(EVENTS))]]):
        report = get_report(*files, notes=[note])
        assert (report["problems"], report["logs"][0]["grew_from"]) == ([], [size] if size < 18 else [])
        assert get_kinds(*files, notes=[forked_note]) == {"rewritten"}


def test_checkpoint_newer_than_export_needs_log():
    export, notes = export_period(Log(EVENTS[:15])), [LOG.sign_checkpoint(18)]
    assert get_kinds(export, notes=notes) == {"no_consistency_proof"}
    assert get_kinds(export, [dumps(build_log_records(EVENTS))], notes=notes) == set()
    forked_records, forked_notes = [dumps(build_log_records(FORKED_LOG.events))], [FORKED_LOG.sign_checkpoint(18)]
    assert get_kinds(export, forked_records, notes=forked_notes) == {"rewritten"}


def test_http_sink_files_supply_events_and_other_periods_are_skipped():
    export = export_period(omissions={"external": range(3, 10)}, sink="http")
    sink_lines = encode_lines([*EVENTS[1:], build_log_records(EVENTS), build_erasure_record(EVENTS[:3])]).splitlines()
    report = get_report(sink_lines, export)
    assert (report["scope"], report["events"], report["skipped"]["events"]) == ("period", 7, 10)

    [problem] = get_report(export, options=("partial",))["problems"]
    assert problem["cause"].endswith("pass the files of the project's http sink beside the export")
    assert get_kinds(export, map(dumps, EVENTS[:6] + EVENTS[9:])) == {"deleted"}
    assert get_kinds(export, sink_lines, map(dumps, build_timed_chain(5))) == {"not_logged"}
    assert get_kinds(export, [line.replace(b"OR-106", b"OR-666") for line in sink_lines]) == {"altered"}


def test_external_event_that_precedes_period_needs_no_earlier_events():
    export = export_period(omissions={"outside": [10, 11, 12], "external": range(2, 10)}, sink="http")
    report = get_report(export, map(dumps, EVENTS))
    assert (report["problems"], report["events"], report["periods"][0]["margin_entries"]) == ([], 7, 4)


def test_none_sink_states_that_only_log_is_verifiable():
    [problem] = get_report(export_period(omissions={"external": range(3, 10)}, sink="none"))["problems"]
    assert "only its log can be verified" in problem["cause"]


def test_events_beside_database_export_need_allow_unlogged():
    extra_lines = [dumps(event) for event in build_timed_chain(40)]
    assert get_kinds(EXPORT, extra_lines) == {"not_logged"}
    assert get_report(EXPORT, extra_lines, options=("unlogged",))["skipped"] == {"events": 3}


def test_passkeys_and_rules_that_precede_period_are_proven_by_context():
    history = History()
    rules_event = build_configuration_event(PROJECT, "rules_saved", get_time(-1), None, {"version": 1, "rules": []})
    history.requested["routing"] = {"rulesVersion": 1}
    log = Log([*history.events[:2], rules_event, *rehash_events(history.chain)])
    period = (get_time(0), get_time(1))
    export = log.export(period, range(3, 8), context=range(3))
    report = get_report(export)
    assert (report["scope"], report["signed_decisions"], report["configuration_events"]) == ("period", 1, 3)
    assert "Whether a passkey's removal is missing" in " ".join(report["not_checked"])
    assert get_kinds(log.export(period, range(3, 8), context=[1, 2])) == {"passkey_registration"}
    lines = [line for line in export[:-1] if line != dumps(rules_event)]
    assert get_kinds(sign_lines(lines)) == {"missing_configuration"}
    assert "rule versions" not in " ".join(report["not_checked"])
    assert "the input lacks: 1." in " ".join(get_report(log.export(period, range(3, 8), context=[0, 1]))["not_checked"])
    forged_event = build_configuration_event(PROJECT, "rules_saved", get_time(0), None, {"version": 2, "rules": []})
    assert get_kinds(export, [dumps(forged_event)]) == {"not_logged"}
