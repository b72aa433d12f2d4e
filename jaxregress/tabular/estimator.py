"""The scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

from jaxregress.tabular.regressor import Regressor


class HeteroscedasticRegressor(Regressor, RegressorMixin, BaseEstimator):
    """Beta-NLL nets and a kernel head, stopped, blended and calibrated on held-out rows.

    `X` is an array or a data frame of numbers, text categories, booleans and dates, with missing
    values or without. Rows whose target is NaN are left out. Each target gets its own ensemble.

    Args:
        hidden: The width of each hidden layer.
        steps: The most gradient steps that a net takes; by default it follows the table's size.
        beta: The beta of the beta-NLL.
        likelihood: "student_t" keeps outliers from pulling the mean.
        target_transform: "log" learns log(y + offset), and never predicts below 0. "auto" tries
            that on positive, skewed targets, and their ranks if they have several modes; it keeps
            what the held-out rows prefer.
        cv: The held-out rows: "random", "blocks" (contiguous, for rows in time order), a number of
            folds, a scikit-learn splitter, or pairs of row numbers. By default blocks if the rows
            are in date order or neighbours have alike errors, and otherwise random.
        random_state: The same seed gives the same model.
        progress: Show a bar; by default only for long fits in a terminal or notebook.
        time: The column that tells an adapted model how far ahead each row is. "auto" takes a
            column of dates if it orders the training rows. One that you name may hold numbers, and
            orders them itself. With None, the size of recent updates tells.
        bounds: `(low, high)` for every target, where None is no bound on that side; or None for
            none at all. "auto" finds them in the data, and they give way if later rows cross them.
        discrete: True for whole numbers. "auto" finds whole numbers, coarse steps, and piles of
            rows at one value. With False there are none, and `log_prob` is always a density.

    Attributes:
        held_out_: For each target, a dict of its scores on the held-out rows (rows, rmse, nll, and
            the coverage and width of 90% intervals), and how those were chosen (folds). For one
            target, `held_out_["coverage"]` works too.
        support_: For each target, the values that it can take, in words.
        notes_: A dict for your own plain values, which `save` keeps.

    Example:
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> x = rng.uniform(0, 4, (500, 1))
        >>> model = HeteroscedasticRegressor().fit(x, x[:, 0] * rng.normal(1, 0.2, 500))
        >>> lower, upper = model.predict_interval([[1.0], [3.0]], coverage=0.9)
        >>> (upper - lower).round()
        array([1., 2.])
    """

    _not_fitted = NotFittedError

    @property
    def n_features_in_(self) -> int:
        """The number of training columns."""
        return len(self._fitted().schema.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The training columns' names, if they had any."""
        if not self._fitted().schema.named:
            raise AttributeError("this estimator was fitted on columns without names")
        return np.array(self.model_.schema.names, object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R squared, on the rows whose target is known.

        Args:
            X: Rows with the training columns.
            y: Their targets, (rows,) or (rows, targets). A NaN is left out.
            sample_weight: How much each row counts, (rows,).

        Returns:
            The mean over the targets: 1 for a perfect fit, and 0 for their own mean.
        """
        means = self.predict(X).reshape(-1, len(self.target_names_)).T
        scores = []
        for mean, (_, actual, weights) in zip(
            means, self._labelled(X, y, sample_weight), strict=True
        ):
            known = ~np.isnan(actual)
            scores.append(r2_score(actual[known], mean[known], sample_weight=weights[known]))
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.target_tags.multi_output = True
        return tags
