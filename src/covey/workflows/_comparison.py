"""`compare`: which kind of model predicts a column best, judged on rows that none of them saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey import metrics
from covey._backend.arrays import HostArray
from covey._backend.labels import as_labels
from covey._backend.parameters import check_choice
from covey._backend.progress import report
from covey._backend.text import aligned, counted, number, printable
from covey._blocks import rowwise
from covey._estimator import random_generator
from covey._frames import Schema, Table, learn_table
from covey._frames.cells import as_categories
from covey._logic import shown
from covey._table import ResultTable
from covey.model_selection import train_validation_test_split
from covey.workflows._contenders import CLASSIFIERS, REGRESSORS, Contender, Predictor
from covey.workflows._preparation import Preparation, read_table
from covey.workflows._roles import all_whole

_JUDGING_ROWS, _FEW_VALUES, _MOST_CLASSES = 20_000, 10, 200
PARTS = ("train", "validation", "test")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` found. It prints as a report.

    Attributes
    ----------
    table : ResultTable
        For each `model`: its chosen `settings`, the `rows` it learned from, its score on the
        `train`, `validation` and `test` rows, and the `gap` by which training flatters it.
        Any further scores are on the test rows.
    scoring : str
        Accuracy; F1 if there is a `positive` class; or for amounts RMSE, of which less is better.
    best : str
        The model with the best validation score. The test rows had no say.
    models : dict of Predictor
        Each takes a table as it is.
    split : array
        For each row 0, 1 or 2 for training, validation or test; -1 if it had no target.
    """

    target: str
    positive: Any
    scoring: str
    table: ResultTable
    best: str
    models: dict[str, Predictor]
    split: HostArray

    @property
    def best_model(self) -> Predictor:
        return self.models[self.best]

    @property
    def preparation(self) -> Preparation:
        return self.best_model.preparation

    @property
    def inputs(self) -> Schema:
        return self.preparation.inputs

    @rowwise
    def predict(self, table: Any) -> HostArray:
        """By the best model."""
        return self.best_model.predict(table)

    def headline(self) -> list[str]:
        unused, *sizes = np.bincount(self.split + 1, minlength=4).tolist()
        scores = dict(zip(self.table["model"].tolist(), self.table["test"].tolist(), strict=True))
        scoring = self.scoring + ("" if self.positive is None else f" for {shown(self.positive)}")
        own = self.table["validation"] * (-1 if self.scoring == "RMSE" else 1)
        why = "Best on validation" if self.table["model"][own.argmax()] == self.best else "As asked"
        verdict = f"{why}: {self.best}, with test {scoring} {number(scores[self.best])}"
        return [
            f"{verdict} (baseline {number(scores['baseline'])}).",
            "Predicting {} from {:,} training, {:,} validation and {:,} test rows.".format(
                shown(self.target), *sizes
            ),
            *[f"Left out {counted(unused, 'row')} with no {shown(self.target)}."] * bool(unused),
        ]

    def lines(self) -> list[list[str]]:
        def text(value: Any) -> str:
            if isinstance(value, float):
                return number(value) if self.scoring == "RMSE" else f"{value:.3f}"
            return f"{value:,}" if isinstance(value, int) else str(value)

        columns = ([name, *map(text, values.tolist())] for name, values in self.table.items())
        return [list(line) for line in zip(*columns, strict=True)]

    def __repr__(self) -> str:
        lines = [*map(printable, self.headline()), "", *aligned(self.lines(), (0, 1)), ""]
        return "\n".join([*lines, repr(self.preparation)])


def compare(
    table: Any,
    target: str,
    positive: Any = None,
    *,
    task: str = "auto",
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical_features: Any = None,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    random_state: Any = 0,
    device: str | None = None,
) -> Comparison:
    """Tune several kinds of model on a validation split, and score each once on a test split.

    Classes go to a baseline, 1R, kNN, a tree, rules and an SVM; amounts to a baseline, least
    squares, kNN and a tree. Models and the preparation of columns learn from the training rows
    alone. On a large table the slower models learn from a sample of those.

    Parameters
    ----------
    table : data frame
    target : str
        The column to predict. Rows that lack it are left out.
    positive : optional
        The class that matters. Models are then tuned for its F1 score, and not for accuracy.
    task : {"auto", "classify", "regress"}
        "auto" takes categories, and up to 10 distinct whole numbers, as classes.
    columns, exclude, categorical_features, random_state, device
        As for `segment`.
    validation_size, test_size : float or int

    Examples
    --------
    >>> rows = [[age, "old" if age > 60 else "young"] for age in range(20, 100)]
    >>> compare(rows, "x1").predict([[25, None], [90, None]]).tolist()
    ['young', 'old']
    """
    check_choice(task, "task", ("auto", "classify", "regress"))
    known, left_out = read_table(
        table, columns, exclude, categorical_features, target := str(target)
    )
    (rows,) = np.nonzero(~np.isnan(known.cells(target)))
    if len(rows) < 10:
        raise ValueError(
            f"Only {len(rows)} rows have a value for {target!r}, and comparing needs 10."
        )
    y, classify = target_values(
        known, target, "classify" if positive is not None and task == "auto" else task
    )
    if positive is not None and not (
        classify and positive in (classes := np.unique(y[rows]).tolist())
    ):
        known_classes = f"the classes are {classes[:20]}" if classify else "the target is an amount"
        raise ValueError(f"positive={positive!r} is not a class of {target!r}: {known_classes}.")
    rng = random_generator(random_state)
    sizes = {"validation_size": validation_size, "test_size": test_size}
    strata = known.cells(target)[rows] if classify else None
    parts = train_validation_test_split(rows, stratify=strata, random_state=rng, **sizes)
    split = np.full(known.rows, -1, np.int8)
    for number_of_part, part in enumerate(parts):
        split[part] = number_of_part

    # Encoding the training rows afresh forgets the categories that only held-out rows have.
    train, validation, test = rng.permutation(parts[0]), parts[1][:_JUDGING_ROWS], parts[2]
    training = learn_table(known.take(train))
    training = Table(training.values, Schema(training.schema.columns, known.schema.named))
    preparation = Preparation.learn(
        training, bool(columns), True, left_out | {target: "the target"}
    )
    held_out = [(preparation.read(known.take(part)), y[part]) for part in (validation, test)]
    judge = _Judge(classify, positive)
    options = {"random_state": int(rng.integers(2**31)), "device": device}
    training = preparation.read(training)
    contenders, models, lines = CLASSIFIERS if classify else REGRESSORS, {}, []
    for done, contender in enumerate(contenders):
        report("Comparing models", done, len(contenders))
        own = np.arange(int(min(len(train), contender.most_rows)))
        models[contender.name], line = judge.trial(
            contender,
            preparation,
            (training.take(own), y[train[own]]),
            held_out[0],
            held_out[1],
            options,
        )
        lines.append(line)
    scores = ResultTable({name: np.array([line[name] for line in lines]) for name in lines[0]})
    best = contenders[int(np.argmax(judge.sign * scores["validation"]))].name
    return Comparison(target, positive, judge.scoring, scores, best, models, split)


def target_values(table: Table, target: str, task: str) -> tuple[HostArray, bool]:
    """Each row's label or amount, or anything where it has none; and whether they are labels."""
    column, cells = table.schema[target], table.read_column(table.schema.positions[target])
    present = cells.values[~np.isnan(cells.values)]
    distinct = len(np.unique(present))
    if distinct < 2:
        raise ValueError(
            f"The target {target!r} has the same value in every row: there is nothing to predict."
        )
    whole = column.categorical or (column.kind == "numeric" and all_whole(present))
    if task == "regress" or (
        task == "auto" and not column.categorical and not (whole and distinct <= _FEW_VALUES)
    ):
        if column.kind != "numeric":
            raise ValueError(
                f"The target {target!r} is {column.kind}, and regression needs numbers."
            )
        return cells.values, False
    if not whole or distinct > min(_MOST_CLASSES, max(len(present) / 2, 2)):
        raise ValueError(
            f"The target {target!r} has {distinct:,} values in {len(present):,} rows, "
            "which do not look like "
            "classes. Predict it as an amount, or group its values."
        )
    cells = as_categories(cells)
    labels = as_labels(list(cells.levels))
    return (labels.astype(str) if labels.dtype == object else labels)[
        np.nan_to_num(cells.values).astype(np.intp)
    ], True


class _Judge:
    def __init__(self, classify: bool, positive: Any) -> None:
        self.positive, self.sign = positive, 1 if classify else -1
        self.scoring = "RMSE" if not classify else "accuracy" if positive is None else "F1"

    def score(self, true: HostArray, predicted: HostArray) -> float:
        if self.positive is not None:
            return self._of_positive(metrics.f1_score, true, predicted)
        function = metrics.accuracy_score if self.sign > 0 else metrics.root_mean_squared_error
        return function(true, predicted)

    def _of_positive(
        self, function: Callable[..., float], true: HostArray, predicted: HostArray
    ) -> float:
        return function(true == self.positive, predicted == self.positive, zero_division=0)

    def trial(
        self,
        contender: Contender,
        preparation: Preparation,
        train: tuple[Table, HostArray],
        validation: tuple[Table, HostArray],
        test: tuple[Table, HostArray],
        options: dict[str, Any],
    ) -> tuple[Predictor, dict[str, Any]]:
        """The contender's best model on the validation rows, and its line of the table."""
        X, checks = (
            preparation.matrix(t) if contender.on_matrix else t for t in (train[0], validation[0])
        )
        trials = contender.trials(X, train[1], options)
        scored = (
            (self.score(validation[1], model.predict(checks)), words, model)
            for words, model in trials
        )
        on_validation, settings, estimator = max(scored, key=lambda trial: self.sign * trial[0])
        model = Predictor(estimator, preparation, contender.on_matrix)
        seen = np.arange(min(len(train[1]), _JUDGING_ROWS // 2))
        on_train = self.score(train[1][seen], model.predict(train[0].take(seen)))
        true, predicted = test[1], model.predict(test[0])
        on_test = self.score(true, predicted)
        line = {"model": contender.name, "settings": settings, "rows": len(train[1])}
        line |= {"train": on_train, "validation": on_validation, "test": on_test}
        line["gap"] = self.sign * (on_train - on_test) + 0.0
        if self.sign < 0:
            line |= {
                "MAE": metrics.mean_absolute_error(true, predicted),
                "R2": metrics.r2_score(true, predicted),
            }
        elif self.positive is None:
            line["balanced"] = metrics.balanced_accuracy_score(true, predicted)
        else:
            line["accuracy"] = metrics.accuracy_score(true, predicted)
            for name in ("precision", "recall", "specificity"):
                line[name] = self._of_positive(getattr(metrics, f"{name}_score"), true, predicted)
            positives = true == self.positive
            both = 0 < positives.sum() < len(true)
            line["AUC"] = (
                metrics.roc_auc_score(positives, model.class_score(test[0], self.positive))
                if both
                else np.nan
            )
        return model, line
