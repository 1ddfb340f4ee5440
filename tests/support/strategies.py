"""What property tests of the kernels draw from."""

from hypothesis import strategies as st

from support.data import HARD

SEEDS = st.integers(0, 999)
KINDS = st.sampled_from(list(HARD))
DTYPES = st.sampled_from(["f4", "f8"])
