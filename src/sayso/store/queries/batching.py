"""Limits a batch by its size in bytes, since one approval can take megabytes."""

from collections.abc import Iterable

MAX_BATCH_BYTES = 2 * 1024 * 1024


def collect_batch[Element](sized_elements: Iterable[tuple[Element, int]]) -> list[Element]:
    """Return the leading elements that fit in MAX_BATCH_BYTES, or the first element if it alone is larger."""
    batch: list[Element] = []
    total_bytes = 0
    for element, byte_count in sized_elements:
        total_bytes += byte_count
        if batch and total_bytes > MAX_BATCH_BYTES:
            break
        batch.append(element)
    return batch
