import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.domain.attempt import DeliveryStatus, Result
from sayso.domain.retries import RetryState, record_failure, restart_retries
from sayso.protocol.times import DAY, HOUR, MINUTE, SECOND

FAILURE = Result(DeliveryStatus.RETRYABLE, "Refused")


def compute_delay_ms(failure_count, jitter, result=FAILURE):
    previous_state = RetryState("Refused", failure_count, 0) if failure_count else None
    return record_failure(previous_state, result, 0, jitter, None).next_at


def test_delays_double_from_one_second_to_five_minutes():
    assert [compute_delay_ms(count, 1) // SECOND for count in range(11)] == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


@given(st.integers(0, 10**9), st.floats(0, 1))
def test_jitter_shortens_a_delay_by_at_most_a_quarter(count, jitter):
    assert (
        compute_delay_ms(count, 1) * 0.75
        == compute_delay_ms(count, 0)
        <= compute_delay_ms(count, jitter)
        <= compute_delay_ms(count, 1)
        <= 5 * MINUTE
    )


@pytest.mark.parametrize(
    ("retry_after_ms", "expected_delay_ms"), [(1, SECOND), (10 * MINUTE, 10 * MINUTE), (30 * DAY, HOUR)]
)
def test_retry_after_is_clamped_between_backoff_and_one_hour(retry_after_ms, expected_delay_ms):
    assert compute_delay_ms(0, 1, Result(DeliveryStatus.RETRYABLE, retry_after_ms=retry_after_ms)) == expected_delay_ms


def test_retries_stop_after_window_and_manual_retry_starts_new_window():
    first_state = record_failure(None, FAILURE, 0, 1, DAY)
    assert record_failure(first_state, FAILURE, DAY - 2 * SECOND, 1, DAY).next_at == DAY
    exhausted_state = record_failure(first_state, FAILURE, DAY, 1, DAY)
    assert exhausted_state.next_at is None
    assert (
        record_failure(restart_retries(exhausted_state, 2 * DAY), FAILURE, 2 * DAY, 1, DAY).next_at == 2 * DAY + SECOND
    )


def test_unknown_outcome_flag_persists_across_later_failures():
    unknown_state = record_failure(None, Result(DeliveryStatus.RETRYABLE, is_outcome_unknown=True), 0, 1, DAY)
    assert record_failure(unknown_state, FAILURE, SECOND, 1, DAY).is_outcome_unknown
    assert not record_failure(None, FAILURE, SECOND, 1, DAY).is_outcome_unknown
