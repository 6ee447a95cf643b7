"""Batching of an array axis."""


def make_batch_slices(item_count: int, batch_size: int) -> list[slice]:
    """Split `range(item_count)` into consecutive slices of `batch_size` items, or at least one."""
    batch_size = max(batch_size, 1)
    return [
        slice(start, min(start + batch_size, item_count))
        for start in range(0, item_count, batch_size)
    ]
