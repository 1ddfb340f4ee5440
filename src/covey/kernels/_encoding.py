"""Large sets of rows, encoded span by span and kept only while the budget allows."""

from typing import Any, cast

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks
from covey._backend.memory import Allowance, budget
from covey._backend.threads import parallel_map
from covey.kernels._distinct import earlier_copies
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen, exact_screen, screens_for
from covey.kernels._tiers import Tier, tier_for
from covey.kernels._tree import FEW_AXES, WIDE_LEAF, Tree, axes_of

_ROWS_FOR_A_TREE = 12  # times 3 to the power of the axes, as a search meets that many leaves
_QUERIES_FOR_A_TRIAL, _QUERIES_WITH_NO_SCREEN, _QUERIES_FOR_COPIES = 512, 64, 1024
_QUERIES_OF_A_PASS = 8  # fewer take about as long, as all the rows are read
_BLIND, _FADING = 0.55, 0.97  # two failures in a row rest a screen for ten searches


class Encoding:
    """`rows` under one screen. A span is encoded when it is first asked for."""

    def __init__(self, tier: Tier, screen: Screen, rows: Rows, pieces: int, keep: bool) -> None:
        self.tier, self.screen, self.rows, self.keep = tier, screen, rows, keep
        self.spans = list(blocks(len(rows), tier.span_rows(screen, rows, pieces)))
        self._kept: dict[int, Encoded] = {}
        self._errors: dict[int, float] = {}
        self.shadows: Any = None  # see `gains_shadows`, which also counts the `searches`
        self.searches = 0.0

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, span: slice) -> Encoded:
        encoded = self._kept.get(span.start)
        if encoded is None:
            encoded = self.tier.encode(self.screen, self.rows[span])
            self._errors[span.start] = encoded.error
            if self.keep:
                self._kept[span.start] = encoded
        return encoded

    def __setitem__(self, span: slice, encoded: Encoded) -> None:
        self._kept[span.start], self._errors[span.start] = encoded, encoded.error

    @property
    def error(self) -> float:
        """The largest error among the spans encoded so far."""
        return max(self._errors.copy().values())

    def may_be_within(self, queries: Encoded, some: Encoded, radius: float) -> tuple[Array, Array]:
        """The pairs of `queries` and the rows of one span that the screen cannot exclude."""
        limit = self.screen.bounds(queries, some.error).ceiling(radius)
        return self.tier.within(self.screen, queries, some, limit)

    def fill(self) -> None:
        """Encode all spans that will be kept, so that threads need not race to do it."""
        if self.keep and len(self._kept) < len(self.spans):
            workers = self.tier.workers(16 * len(self) * self.rows.columns)
            parallel_map(self.__getitem__, self.spans, workers)


class History:
    """How the searches of some points have gone. It decides only which way the next one takes."""

    def __init__(self) -> None:
        self._searched, self._misses = False, dict[Screen, float]()

    def is_first_search(self) -> bool:
        first, self._searched = not self._searched, True
        return first

    def note(self, screen: Screen, share: float) -> None:
        """So large a share of a search under the `screen` was in vain."""
        self._misses[screen] = (self._misses.get(screen, 0.0) + share) / 2

    def is_blind(self, screen: Screen) -> bool:
        """Whether it has lately been no use. This fades, so that it is tried again."""
        misses = self._misses[screen] = _FADING * self._misses.get(screen, 0.0)
        return misses > _BLIND


class Screened:
    """A set of rows that is measured against again and again, with its screens and encodings."""

    def __init__(self, rows: Rows, allowance: Allowance | None = None) -> None:
        """Encodings are kept while the `allowance` lasts: by default, half of the budget."""
        self.rows, self.tier, self._allowance = rows, tier_for(rows), allowance
        self.exact = exact_screen(rows.metric)
        self._ladder: list[Screen] = []
        self._encodings: dict[Screen, Encoding] = {}
        self._wholes: dict[Screen, Encoded] = {}
        self._lender: tuple[Screened, slice] | None = None
        self._queries = self._tried_at = 0
        self._tree: Tree | None = None
        self._earlier_copies: HostArray | None = None
        self._thinned: tuple[int, tuple[HostArray, Screened] | None] = 0, None
        self._sought_copies = False
        self.history = History()

    def borrow(self, lender: "Screened", span: slice) -> None:
        """These rows are a `span` of the lender's, after `whole_panels`. Use its screens, and
        whatever it has encoded in one piece."""
        self._lender = lender, span

    def screens(self, work: float) -> list[Screen]:
        """The screens worth trying on `work` column differences. The last one is exact."""
        if self.tier.PRODUCT_ERROR is None or work < self.tier.SMALL_WORK:
            return [self.exact]
        if self._lender:
            return self._lender[0].screens(work)
        if not self._ladder:
            self._ladder = [*screens_for(self.rows, self.tier.PRODUCT_ERROR), self.exact]
        return self._ladder

    def screen_resolving(self, distance: float, work: float) -> Screen:
        """The coarsest screen that tells distances of about this size apart."""
        return next(s for s in self.screens(work) if s.resolves(distance, self.rows.columns))

    def tree_for(self, queries: int, expected: bool = False) -> Tree | None:
        """A tree, if the rows have few enough columns and the queries so far repay building it, or
        more are `expected`."""
        rows, axes = self.rows, axes_of(self.rows)
        self._queries += max(queries, _QUERIES_OF_A_PASS)
        if self._tree is None and axes <= FEW_AXES and self.tree_fits():
            large = len(rows) >= _ROWS_FOR_A_TREE * 3**axes
            pairs = self._queries * min(len(rows), 1 << 15)
            # A few thousand rows take next to no time to sort on the host.
            quick = rows.place is HOST and len(rows) <= 4096
            repaid = expected or pairs >= self.tier.SMALL_WORK * (0.5 if quick else 4)
            self._tree = Tree(rows) if large and repaid else None
        return self._tree

    def tree_fits(self) -> bool:
        """Whether the tier and the metric allow a tree, and the budget has room for it."""
        rows, axes = self.rows, axes_of(self.rows)
        able = self.tier.PRUNES and axes > 0
        return able and len(rows) * (32 * axes + 40) <= budget(rows.place)

    def may_try_tree(self) -> int:
        """The queries so far, if a tree is possible and they are work enough to look into it
        (again); or else 0."""
        rows, queries = self.rows, self._queries
        least = _QUERIES_FOR_A_TRIAL if rows.metric.norm else _QUERIES_WITH_NO_SCREEN
        worth = queries >= max(least, 4 * self._tried_at)
        worth &= len(rows) >= 4 * WIDE_LEAF and queries * len(rows) >= self.tier.SMALL_WORK
        if not (worth and rows.place is HOST and self.tree_fits()):
            return 0
        self._tried_at = queries
        return queries

    def plant_tree(self, screen: Screen, thin: bool) -> Tree:
        tree = Tree(self.rows, thin=thin)
        tree.screen = tree.screen if screen.exact or thin else screen
        self._tree = tree
        return tree

    def without_spare_copies(
        self, k: int, *, unscreened: bool = False, expected: bool = False
    ) -> "tuple[HostArray, Screened] | None":
        """The rows that have fewer than `k` copies before them, and their numbers; if those are at
        most two thirds, and more queries are `expected` or those so far repay finding them: fewer
        do, if they would otherwise go `unscreened`."""
        rows, queries = self.rows, self._queries
        repaid = queries >= _QUERIES_FOR_COPIES and queries * len(rows) >= self.tier.SMALL_WORK / 2
        work = queries * len(rows) * rows.columns * (16 * queries >= _QUERIES_FOR_COPIES)
        repaid |= unscreened and work >= 16 * self.tier.SMALL_WORK
        if (repaid or expected) and not self._sought_copies:
            self._sought_copies, self._earlier_copies = True, earlier_copies(rows)
        if self._earlier_copies is None:
            return None
        known, found = self._thinned
        if known != k:
            kept = np.flatnonzero(self._earlier_copies < k)
            found = (kept, Screened(rows[kept])) if 3 * len(kept) <= 2 * len(rows) else None
            self._thinned = k, found
        return found

    def has_copies(self) -> bool:
        """Whether `without_spare_copies` has found many."""
        return self._earlier_copies is not None

    def keeps(self, screen: Screen | None) -> bool:
        """Whether the rows are encoded under it already."""
        return screen is not None and (screen in self._encodings or bool(self._whole(screen)))

    def can_keep_encodings(self) -> bool:
        size = len(self.rows) * (2 * self.rows.columns + 9)
        return bool(self._encodings) or self._allowance is None or self._allowance.left >= size

    def reserve(self, size: int) -> bool:
        """Take so many bytes from the allowance, if it has them."""
        self._allowance = self._allowance or Allowance(budget(self.rows.place) // 2)
        return self._allowance.take(size)

    def in_one_piece(self, screen: Screen) -> Encoded | None:
        """All the rows encoded, if the allowance has room. Only for a tier that has `part_of`."""
        if (whole := self._whole(screen)) is None:
            encoding = self._encodings.get(screen)
            if encoding and len(encoding.spans) == 1:
                return encoding[encoding.spans[0]]
            if self.reserve(self._bytes_under(screen)):
                whole = self._wholes[screen] = self.tier.encode(screen, self.rows)
        return whole

    def coarsest(self) -> Screen | None:
        """The first of the screens, if they have been chosen and it is not the definition."""
        ladder = (self._lender[0] if self._lender else self)._ladder
        return ladder[0] if len(ladder) > 1 else None

    def has_a_screening(self) -> bool:
        """Whether the rows are encoded in one piece already, under the `coarsest` screen."""
        return self.coarsest() in (self._lender[0] if self._lender else self)._wholes

    def _whole(self, screen: Screen) -> Encoded | None:
        if self._lender and (whole := self._lender[0]._whole(screen)):
            return cast(Any, self.tier).part_of(whole, self._lender[1])
        return self._wholes.get(screen)

    def _bytes_under(self, screen: Screen) -> int:
        if self.rows.sparse:
            return int(12 * self.rows.values.data.shape[0])
        return len(self.rows) * (self.rows.columns * screen.precision.value + 9)

    def encoding(self, screen: Screen, pieces: int = 1, *, keep: bool = True) -> Encoding:
        if encoding := self._encodings.get(screen):
            return encoding
        whole = self._whole(screen)
        keep = bool(whole) or (keep and self.reserve(self._bytes_under(screen)))
        encoding = Encoding(self.tier, screen, self.rows, pieces, keep)
        if whole:
            for span in encoding.spans:
                encoding[span] = cast(Any, self.tier).part_of(whole, span)
        if keep:
            self._encodings[screen] = encoding
        return encoding
