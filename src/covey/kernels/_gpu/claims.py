"""Places at the end of a list that all programs add to, in an order that varies."""

import triton
import triton.language as tl


@triton.jit
def claim(tally: tl.tensor, counts: tl.tensor) -> tl.tuple:
    """How long the list was, and the first place for each of a vector of `counts`, or flags."""
    counts = counts.to(tl.int32)
    before = tl.atomic_add(tally, tl.sum(counts).to(tl.int64), sem="relaxed")
    return before, before + (tl.cumsum(counts, 0) - counts)


@triton.jit
def claim_in_rows(tally: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """`claim` for a table of flags."""
    flags = wanted.to(tl.int32)
    before, firsts = claim(tally, tl.sum(flags, 1))
    return before, firsts[:, None] + (tl.cumsum(flags, 1) - 1)
