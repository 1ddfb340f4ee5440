"""A set of if-then rules, and how it settles a row that several cover, or none."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, Place, to_host
from covey._backend.labels import as_labels, encode_labels, labels_at
from covey._backend.memory import check_result_fits
from covey._backend.operations import count_labels, lookup, set_rows
from covey._backend.parameters import check_choice
from covey._blocks import rowwise
from covey._frames import Schema, Table, column_names, learn_table, select_columns
from covey._logic import sql
from covey._logic.condition import all_hold
from covey._logic.regions import Regions
from covey._logic.rule import Rule
from covey._table import ResultTable
from covey.metrics._inputs import check_lengths, classes_and_codes


@dataclass(frozen=True, repr=False)
class RuleSet:
    """If-then rules, learned or written by hand. It prints as text, and is a sequence of `Rule`.

    Its methods take arrays or data frames. A frame needs only the columns that the rules test.

    Parameters
    ----------
    rules : sequence of Rule
    default : a label or a Rule with no conditions, optional
        For rows that no rule covers.
    ordered : bool
        True for a decision list, in which the first rule that covers a row decides. False for a
        vote among all that do; a tie goes to the first of `classes`.
    classes : NumPy array, optional
        All the outcomes, in the order of `predict_proba`. By default those that occur, sorted.

    Examples
    --------
    >>> from covey.rules import Condition, Rule
    >>> rules = RuleSet([Rule([Condition("x0", ">", 38)], "fever")], default="well")
    >>> rules
    1. if x0 > 38 then fever
    otherwise well
    >>> rules.predict([[39.5], [37.0]]).tolist(), rules.is_exhaustive()
    (['fever', 'well'], False)
    """

    rules: Sequence[Rule]
    default: Any = None
    _: KW_ONLY
    ordered: bool = True
    classes: Any = dataclasses.field(default=None, compare=False)
    schema: Schema | None = None  # of the training table
    from_tree: bool = False  # so every row is known to have exactly one rule

    def __post_init__(self) -> None:
        object.__setattr__(self, "rules", tuple(self.rules))
        if self.default is not None and not isinstance(self.default, Rule):
            object.__setattr__(self, "default", Rule((), self.default))
        if self.classes is None:
            labels = [label for rule in self._with_default for label, _ in rule.votes]
            labels += [rule.outcome for rule in self._with_default]
            object.__setattr__(self, "classes", encode_labels(as_labels(labels), "outcomes")[0])

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __getitem__(self, position: int) -> Rule:
        return self.rules[position]

    @property
    def _with_default(self) -> list[Rule]:
        return [*self.rules, *([self.default] if self.default else [])]

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the rules test."""
        parts = (part for rule in self.rules for c in rule.conditions for part in c.parts())
        return list(dict.fromkeys(part.column for part in parts))

    @contextmanager
    def _table(self, X: Any) -> Iterator[Table]:
        if self.schema:
            table = self.schema.encode(X, "RuleSet", only=self.columns or self.schema.names[:1])
        else:
            names = column_names(X) or []
            needed = names and self.columns and set(self.columns) <= set(names)
            table = learn_table(select_columns(X, self.columns) if needed else X)
        with table.place.active():
            yield table

    def _covered(self, table: Table) -> Iterator[Array]:
        everyone = table.place.arange(table.rows)
        return (all_hold(rule.conditions, table, everyone) for rule in self.rules)

    def _first(self, table: Table) -> Array:
        place = table.place
        first, waiting = place.full(table.rows, len(self), place.xp.int64), place.arange(table.rows)
        for position, rule in enumerate(self.rules):
            covered = all_hold(rule.conditions, table, waiting)
            rows, waiting = waiting[covered], waiting[~covered]
            set_rows(first, rows, place.xp.full_like(rows, position))
        return first

    def _codes(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.classes.tolist())}

    def _outcome_codes(self) -> HostArray:
        """Of each rule and then of the default, which is -1 if there is none."""
        code_of = self._codes()
        codes = [code_of[rule.outcome] for rule in self._with_default]
        return np.array(codes + [-1] * (self.default is None), np.int64)

    def _ballots(self, place: Place) -> Array:
        """The votes of each rule, and last of the default."""
        code_of = self._codes()
        ballots = np.zeros((len(self) + 1, len(code_of)))
        for ballot, rule in zip(ballots, self._with_default, strict=False):
            for label, weight in rule.votes:
                ballot[code_of[label]] = weight
        return place.put(ballots)

    def _votes(self, table: Table) -> Array:
        place, ballots = table.place, self._ballots(table.place)
        votes = place.full((table.rows, len(self.classes)), 0.0, place.xp.float64)
        for position, covered in enumerate(self._covered(table)):
            votes[covered] = votes[covered] + ballots[position, :]
        return votes

    def decide(self, table: Table) -> Array:
        """`predict`, as positions in `classes`, for rows that are already encoded."""
        xp = table.place.xp
        if self.ordered:
            codes = lookup(table.place.put(self._outcome_codes()), self._first(table))
        else:
            votes, default = self._votes(table), int(self._outcome_codes()[-1])
            codes = xp.where(xp.any(votes > 0, axis=1), xp.argmax(votes, axis=1), default)
        if self.default is None and xp.any(codes < 0):
            row = int(xp.argmin(codes))
            raise ValueError(f"No rule covers row {row}, and the rule set has no default.")
        return codes

    def shares(self, table: Table) -> Array:
        """`predict_proba`, for rows that are already encoded."""
        xp, ballots = table.place.xp, self._ballots(table.place)
        votes = lookup(ballots, self._first(table)) if self.ordered else self._votes(table)
        votes = xp.where(xp.any(votes > 0, axis=1, keepdims=True), votes, ballots[-1, :])
        totals = xp.sum(votes, axis=1, keepdims=True)
        return votes / xp.where(totals > 0, totals, xp.nan)

    @rowwise
    def predict(self, X: Any) -> Array:
        with self._table(X) as table:
            return labels_at(self.classes, self.decide(table))

    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the deciding rule's `counts`, or of all the votes."""
        with self._table(X) as table:
            return self.shares(table)

    @rowwise
    def fired(self, X: Any) -> Array:
        """The position of the rule that decides each row, or -1 for the default.

        Under a vote, it is the covering rule that gave the winner the most votes.
        """
        with self._table(X) as table:
            place, xp = table.place, table.place.xp
            if self.ordered:
                first = self._first(table)
                return xp.where(first < len(self), first, -1)
            winners, labels = xp.argmax(self._votes(table), axis=1), self.classes.tolist()
            fired, most = xp.full_like(winners, -1), place.full(table.rows, 0.0, xp.float64)
            for position, covered in enumerate(self._covered(table)):
                ballot = dict(self.rules[position].votes)
                given = lookup(
                    place.put(np.array([ballot.get(k, 0) for k in labels], float)), winners
                )
                stronger = covered & (given > most)
                fired, most = xp.where(stronger, position, fired), xp.where(stronger, given, most)
            return fired

    def covers(self, X: Any) -> Array:
        """Whether each rule (across) covers each row (down), whatever the other rules do."""
        with self._table(X) as table:
            place, what = table.place, f"A table of {table.rows:,} rows by {len(self):,} rules"
            check_result_fits(place, 2 * table.rows * len(self), what, "Use fired or evaluate.")
            if not self.rules:
                return place.empty((table.rows, 0), place.xp.bool)
            return place.xp.stack(list(self._covered(table)), axis=1)

    def evaluate(self, X: Any, y: Any) -> ResultTable:
        """Each rule's `coverage`, the share of these rows that satisfy it, and its `accuracy` on
        those; NaN if there are none. Each rule is judged alone, whatever its place in a list."""
        with self._table(X) as table:
            xp, (labels, codes) = table.place.xp, classes_and_codes(y, "y", table.place)
            check_lengths(X=table.values, y=codes)
            code_of, counts = {label: code for code, label in enumerate(labels.tolist())}, []
            for rule, covered in zip(self.rules, self._covered(table), strict=True):
                right = covered & (codes == code_of.get(rule.outcome, -1))
                counts.append((int(xp.count_nonzero(covered)), int(xp.count_nonzero(right))))
        covered, correct = np.array(counts, np.int64).reshape(-1, 2).T
        return ResultTable(
            rule=np.arange(1, len(self) + 1),
            outcome=np.fromiter((rule.outcome for rule in self.rules), object),
            covered=covered,
            correct=correct,
            coverage=covered / table.rows,
            accuracy=correct / np.where(covered > 0, covered, np.nan),
        )

    def reordered(self, by: str = "rule", X: Any = None, y: Any = None) -> "RuleSet":
        """These rules as a decision list. Where rules overlap, predictions may change.

        ``by="rule"`` puts the most accurate first, and among those the widest. ``by="class"`` keeps
        each class's rules together, with the rarest class first. Rules are judged on `X` and `y`,
        or else on their training counts.
        """
        check_choice(by, "by", ("rule", "class"))
        if X is None:
            accuracy = np.array([rule.training_accuracy for rule in self.rules])
            covered = np.array([sum(dict(rule.votes).values()) for rule in self.rules])
            sizes = np.bincount(self._outcome_codes()[:-1], accuracy * covered, len(self.classes))
        else:
            scores, (labels, codes) = self.evaluate(X, y), classes_and_codes(y, "y", HOST)
            accuracy, covered = np.nan_to_num(scores["accuracy"]), scores["covered"]
            size_of = dict(zip(labels.tolist(), to_host(count_labels(codes, 0)), strict=True))
            sizes = np.array([size_of.get(label, 0) for label in self.classes.tolist()])
        outcomes = self._outcome_codes()[:-1]
        keys = [-covered, -accuracy, *([outcomes, sizes[outcomes]] if by == "class" else [])]
        rules = [self.rules[position] for position in np.lexsort(keys)]
        return dataclasses.replace(self, rules=rules, ordered=True)

    def is_mutually_exclusive(
        self, X: Any = None, *, levels: Mapping[str, Any] | None = None, missing: bool = False
    ) -> bool:
        """Whether no row satisfies two rules. The parameters are those of `is_exhaustive`."""
        return not self._somewhere(True, X, levels, missing)

    def is_exhaustive(
        self, X: Any = None, *, levels: Mapping[str, Any] | None = None, missing: bool = False
    ) -> bool:
        """Whether every row satisfies some rule, other than the default.

        Parameters
        ----------
        X : table, optional
            The rows to check. Without it, all possible rows are.
        levels : dict, optional
            All the values that a column can take. By default a column of categories has those it
            was trained on; in rules written by hand, it may have any.
        missing : bool
            Whether possible rows include those with missing cells.
        """
        return not self._somewhere(False, X, levels, missing)

    def _somewhere(self, overlap: bool, X: Any, levels: Any, missing: bool) -> bool:
        if X is None:
            return not self.from_tree and Regions(
                self.rules, self.schema, levels or {}, missing
            ).somewhere(overlap)
        with self._table(X) as table:
            xp, counts = table.place.xp, table.place.full(table.rows, 0, table.place.xp.int64)
            for covered in self._covered(table):
                counts += xp.astype(covered, xp.int64)
            return bool(xp.any(counts > 1 if overlap else counts == 0))

    def to_text(self, surrogates: bool = False) -> str:
        """One rule to a line, with how many of the training rows that it covered were of its class.
        `surrogates` also shows what a tree's rules do with missing cells."""
        width = len(str(len(self)))
        lines = [
            f"{number:>{width}}. if {rule.premise(surrogates)} then {rule.conclusion()}"
            for number, rule in enumerate(self.rules, 1)
        ]
        if self.default:
            lines.append(f"{'otherwise' if self.rules else 'always'} {self.default.conclusion()}")
        return "\n".join(lines if self.ordered else ["All the rules that apply vote.", *lines])

    def __repr__(self) -> str:
        return self.to_text()

    def to_sql(self) -> str:
        """An expression of standard SQL that gives `predict`: ``SELECT <this> FROM rows``.

        Missing cells are NULL, times are in UTC and durations in seconds. MySQL needs its
        ANSI_QUOTES and NO_BACKSLASH_ESCAPES modes.
        """
        default = self.default.outcome if self.default else None
        if self.ordered or not self.rules:
            return sql.first_match(self.rules, default)
        return sql.most_votes(self.rules, self.classes.tolist(), default)
