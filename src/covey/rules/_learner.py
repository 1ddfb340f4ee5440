"""What all rule learners share."""

from typing import Any, Self

from covey._backend.arrays import Array, place_of, to_host
from covey._blocks import rowwise
from covey._estimator import TableEstimator, check_target_count
from covey._frames.schema import UNSEEN
from covey._logic import Rule, RuleSet
from covey._supervised import Classifier
from covey.rules._examples import Examples


class RuleLearner(Classifier, TableEstimator):
    rules_: RuleSet
    ordered: bool = True

    def _learn(self, examples: Examples) -> list[Rule]:
        """The rules, and last the default."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        classes, codes = self._encode_target(y)
        with self._training_table(X) as table:
            check_target_count(codes.shape, table.rows)
            *rules, default = self._learn(Examples(table, to_host(classes), codes))
        self.classes_ = classes
        self.rules_ = RuleSet(
            rules,
            default,
            ordered=bool(self.ordered),
            classes=to_host(classes),
            schema=table.schema,
        )
        return self

    @rowwise
    def predict(self, X: Any) -> Array:
        with self._new_table(X, UNSEEN) as table:
            return self._labels(place_of(X).put(self.rules_.decide(table)))

    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the training rows that the deciding rules covered."""
        with self._new_table(X, UNSEEN) as table:
            return place_of(X).put(self.rules_.shares(table))

    def to_text(self) -> str:
        self._check_fitted()
        return self.rules_.to_text()

    def to_sql(self) -> str:
        """See `RuleSet.to_sql`."""
        self._check_fitted()
        return self.rules_.to_sql()
