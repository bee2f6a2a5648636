"""The contract of every origin in the registry. A new origin needs only a sample."""

import pytest

from sayso.origins import ORIGINS
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError
from tests.origins.samples import FULL_ENVELOPE, ORIGIN_FIELDS_BY_PLUGIN, read_sample_request

for_each_origin = pytest.mark.parametrize("name", list(ORIGINS))


def test_samples_cover_all_origins_and_envelope_fields():
    assert set(ORIGIN_FIELDS_BY_PLUGIN) == set(ORIGINS)
    assert set(FULL_ENVELOPE) == Envelope.get_field_aliases()


@for_each_origin
def test_all_envelope_fields_are_kept(name):
    intake = read_sample_request(name, **FULL_ENVELOPE)
    assert (intake.envelope.dump_by_alias(), intake.warnings) == (FULL_ENVELOPE, [])


@for_each_origin
def test_minimal_request_allows_accept_and_reject(name):
    intake = read_sample_request(name)
    assert intake.reading.run_id == "run-1"
    assert {verdict for verdict, is_allowed in intake.envelope.allowed_actions if is_allowed} == {"accept", "reject"}


@for_each_origin
def test_unknown_field_gets_warning_and_is_dropped(name):
    intake = read_sample_request(name, contextMarkdwon="Oops")
    assert intake.warnings == ["contextMarkdwon is not a known field and was ignored."]
    assert "Oops" not in repr((intake.envelope, intake.handle))


@for_each_origin
@pytest.mark.parametrize("field", [name for name in FULL_ENVELOPE if name != "display"])  # A bad hint is a warning.
def test_wrong_type_error_names_envelope_field(name, field):
    with pytest.raises(InvalidFieldError) as caught:
        read_sample_request(name, **{field: 1.5})
    assert caught.value.field == field


@for_each_origin
def test_address_is_only_in_encrypted_handle(name):
    intake = read_sample_request(name)
    assert "127.0.0.1" not in repr((intake.envelope, intake.reading.details))
    assert ("127.0.0.1" in repr(intake.handle)) == (intake.reading.address is not None)


@for_each_origin
def test_stored_handle_round_trips(name):
    fields = ORIGINS[name].fields
    assert fields.parse(read_sample_request(name).handle["fields"]) == fields.parse(ORIGIN_FIELDS_BY_PLUGIN[name])


@for_each_origin
def test_origin_token_is_secret(name):
    settings = ORIGINS[name].settings
    assert "token" in settings.get_secret_names()
    assert "hush" not in repr(settings.parse({"token": "hush"}))
