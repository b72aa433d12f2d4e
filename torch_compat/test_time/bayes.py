"""Conjugate Bayesian linear heads with torchregress's interface."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor

from jaxregress.core import checks, head, radial
from jaxregress.core.migration import Record
from torch_compat import _xp as xp
from torch_compat.prediction import PredictiveBatch
from torch_compat.test_time import _rbf, _records, _tuning
from torch_compat.test_time._base import refuse_non_finite, without_gaps
from torch_compat.test_time._posterior import LinearPosterior
from torch_compat.test_time._state import Data, HeadState, Prior

__all__ = ["BLRPredictiveAdapter", "BayesianLinearHead", "RecursiveBayesianHead"]


class _NotGiven(float):
    """A default value that can be told from the same value given by the caller."""


_UNIT_PRECISION = _NotGiven(1.0)


class BayesianLinearHead(LinearPosterior):
    """Bayesian linear regression with the prior N(prior_mean, 1 / prior_precision) on each weight.

    It accumulates in float64. Outputs have the module's dtype and device, and no gradient. Its
    width is the number of features or of RBF centres, plus one for the intercept.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row.
        fit_intercept: Add a last weight for a column of ones, with the same prior as the others.
        prior_mean: A number, or a tensor with an entry for each weight.
        prior_precision: The inverse of each weight's prior variance: a number, or a tensor of
            shape (width,), (out_features, 1) or (out_features, width).
        noise_variance: The variance of the targets about the linear fit.
        auto_noise: After each fit, tune each output's noise variance by its evidence. Unless
            `prior_precision` is given, tune its prior too, and set the intercept free.
        rbf_centers: Replace the features by this many radial basis functions.
        rbf_gamma: Their inverse squared width; by default from the rows' median distance.
        jitter: Precision to add if, and only if, the factorisation fails without it.
        precision_weights: Have `auto_noise` take a row of weight 3 for one observation with a third
            of the noise variance, and not for three copies.

    Example:
        >>> features = torch.randn(200, 8)
        >>> fitted = BayesianLinearHead(8, noise_variance=0.01).fit(features, features[:, 0])
        >>> fitted.predict(features[:3], return_std=True)["std"].shape
        torch.Size([3, 1])
    """

    _migrations = _records.MIGRATIONS

    def __init__(
        self,
        in_features: int,
        out_features: int = 1,
        *,
        fit_intercept: bool = True,
        prior_mean: float | Tensor = 0.0,
        prior_precision: float | Tensor = _UNIT_PRECISION,
        noise_variance: float = 1.0,
        auto_noise: bool = False,
        rbf_centers: int | None = None,
        rbf_gamma: float | None = None,
        jitter: float = 1e-6,
        precision_weights: bool = False,
    ) -> None:
        super().__init__(in_features, out_features)
        if not isinstance(auto_noise, bool):
            raise TypeError(f"auto_noise must be True or False, got {auto_noise!r}")
        if not isinstance(prior_mean, Real | Tensor):
            raise TypeError(f"prior_mean must be a number or a tensor, got {type(prior_mean)}")
        if rbf_centers is not None:
            checks.count("rbf_centers", rbf_centers)
        checks.positive("rbf_gamma", rbf_gamma)
        checks.non_negative("jitter", jitter)
        self.fit_intercept = bool(fit_intercept)
        self.auto_noise = auto_noise
        self.precision_weights = precision_weights
        self.rbf_centers = rbf_centers
        self.rbf_gamma = rbf_gamma

        inputs = rbf_centers or in_features
        width = inputs + self.fit_intercept
        mean = self._tensor(prior_mean if isinstance(prior_mean, Tensor) else float(prior_mean))
        if mean.numel() not in (1, width) or not mean.isfinite().all():
            raise ValueError(f"prior_mean must have 1 or {width} finite entries, got {mean}")
        mean = mean.double().flatten().expand(out_features, width).clone()
        size = inputs + 1 + out_features
        self._jitter = jitter
        prior = Prior(mean, 1.0, inputs, floor=head.MIN_PRIOR_SCALE)
        self._state = HeadState(prior, (), jitter, Data(mean.new_zeros(size, size)))
        self.prior_precision = prior_precision
        self.noise_variance = noise_variance

    @property
    def prior_precision(self) -> float | Tensor:
        """The inverse of each weight's prior variance. Setting it ends the prior's tuning.

        While it is tuned, it is the inverse of the slopes' mean prior variance over the outputs.
        """
        state = self._state
        if state.tuned:
            return 1 / float((1 / state.tuned.precisions[:, : state.tuned.inputs]).mean())
        precision = state.given.precision
        return (
            self._out(precision).squeeze(0).clone() if isinstance(precision, Tensor) else precision
        )

    @prior_precision.setter
    def prior_precision(self, value: float | Tensor) -> None:
        given = self._state.given
        precision = self._tensor(value).double()
        outputs, width = given.mean.shape
        allowed = [(), (1,), (width,), (outputs, 1), (outputs, width)]
        if precision.shape not in allowed:
            raise ValueError(
                f"prior_precision must have a shape in {allowed}, got {tuple(precision.shape)}"
            )
        for extreme in precision.aminmax():
            checks.positive("prior_precision", float(extreme))
        held = (
            float(precision)
            if precision.numel() == 1
            else precision * given.mean.new_ones(1, width)
        )
        self._state = replace(self._state, given=replace(given, precision=held), tuned=None)
        self._prior_given = value is not _UNIT_PRECISION

    @property
    def noise_variance(self) -> float:
        """The noise variance; where outputs have their own (`output_noise`), the mean of them."""
        return sum(self._state.noise) / len(self._state.noise)

    @noise_variance.setter
    def noise_variance(self, value: float) -> None:
        checks.positive("noise_variance", float(value))
        self._state = replace(self._state, noise=(float(value),))

    @property
    def jitter(self) -> float:
        """Precision to add if the factorisation fails without it."""
        return self._jitter

    @jitter.setter
    def jitter(self, value: float) -> None:
        checks.non_negative("jitter", value)
        self._jitter = value
        self._state = replace(self._state, jitter=value)

    def reset_posterior(self) -> None:
        """Go back to the prior that was given. An estimated noise stays."""
        self._state = self._state.without_data()

    def fit(
        self,
        features: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Self:
        """Forget all earlier rows, and learn these.

        Args:
            features: (rows, in_features).
            y: (rows, out_features), or (rows,) for one output. A row may lack some outputs, as NaN.
            sample_weight: (rows,). Weight 3 counts as three copies; at weight 0 a row may be NaN.
            generator: Picks the RBF centres.

        Returns:
            The head itself.
        """
        self._learn(self._state.without_data(), 1.0, features, y, sample_weight, generator)
        return self

    def choose_centers(self, features: Any, *, generator: torch.Generator | None = None) -> Self:
        """Forget all rows, and pick the RBF centres from these, which need no targets.

        `partial_fit` keeps them, so its first batch may be a single row. `fit` picks anew.

        Args:
            features: (rows, in_features), such as the candidates of a search.
            generator: Picks the centres.

        Returns:
            The head itself.
        """
        if not self.rbf_centers:
            raise ValueError("this head has no rbf_centers to choose")
        x = self._features(features)
        refuse_non_finite(features=x)
        basis = _rbf.choose(x, self.rbf_centers, self.rbf_gamma, generator)
        self._state = replace(self._state.without_data(), rbf=basis)
        return self

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def _learn(
        self,
        state: HeadState,
        forgetting: float,
        features: Any,
        targets: Any,
        sample_weight: Any,
        generator: torch.Generator | None,
    ) -> None:
        x = design = self._features(features)
        rows = x.shape[0]
        y = self._columns("y", targets, rows)
        w = self._weights(sample_weight, rows)
        basis = state.rbf
        if self.rbf_centers:
            refuse_non_finite(w, features=x)
            kept = x if w is None else x[w != 0]
            basis = basis or _rbf.choose(kept, self.rbf_centers, self.rbf_gamma, generator)
            design = radial.expand(xp, x, *basis)
        data = state.data.added(forgetting, design, y, w)
        if data is None:
            refuse_non_finite(w, features=x, y=without_gaps(y))
            data = state.data.added_with_gaps(forgetting, design, y, w)
        if data is None:
            raise ValueError("features or y are so large that their squares overflow")
        state = HeadState(state.given, state.noise, state.jitter, data, True, basis, state.tuned)
        if self.auto_noise:
            free = not self._prior_given
            state = _tuning.tune(state, prior=free, precision_weights=self.precision_weights)
        # Past nn.Module's __setattr__, whose checks cost as much as a row's arithmetic.
        vars(self)["_state"] = state

    def _export(self) -> dict[str, Tensor]:
        return _records.write(self._state, self.in_features)

    def _import(self, saved: dict[str, Tensor]) -> None:
        inputs = self.rbf_centers or self.in_features
        prior_shape = self.out_features, inputs + self.fit_intercept
        rbf_shape = self.rbf_centers or 0, self.in_features
        self._state = _records.read(saved, prior_shape, inputs, rbf_shape, self._jitter)

    def _from_foreign(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        return _records.from_torchregress(saved, self._state)

    def _from_old_pickle(self, state: Record) -> Record:
        old = state.pop("_state")
        state["_jitter"] = old.jitter
        state["_prior_given"] = old.prior.precision != _UNIT_PRECISION
        state["precision_weights"] = False
        return _records.from_old_pickle(old, state["in_features"])


class RecursiveBayesianHead(BayesianLinearHead):
    """A `BayesianLinearHead` that also learns batch by batch.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row.
        forgetting_factor: In (0, 1]: what each `partial_fit` call multiplies the weight of the
            earlier rows by.
        forget_prior: Fade the prior too, down to a millionth.
        **options: Those of `BayesianLinearHead`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int = 1,
        *,
        forgetting_factor: float = 1.0,
        forget_prior: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(in_features, out_features, **options)
        checks.forgetting("forgetting_factor", float(forgetting_factor))
        self.forgetting_factor = float(forgetting_factor)
        self.forget_prior = forget_prior

    def partial_fit(
        self,
        features: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Self:
        """Fade the earlier rows once, then learn these.

        Args:
            features: (rows, in_features).
            y: (rows, out_features), or (rows,) for one output. A row may lack some outputs, as NaN.
            sample_weight: (rows,). Weight 3 counts as three copies; at weight 0 a row may be NaN.
            generator: Picks the RBF centres.

        Returns:
            The head itself.
        """
        state = self._state
        forgetting = self.forgetting_factor
        if self.forget_prior:
            state = replace(state, given=replace(state.given, scale=state.given.scale * forgetting))
        self._learn(state, forgetting, features, y, sample_weight, generator)
        return self


class BLRPredictiveAdapter:
    """Presents a head as a `SupportsPredictiveBatch`.

    Args:
        head: A fitted head.
    """

    def __init__(self, head: BayesianLinearHead) -> None:
        self.head = head

    def predict_distribution(self, X: Any, **kwargs: Any) -> PredictiveBatch:
        """The head's `predictive_batch`.

        Args:
            X: Features, (rows, in_features).
            **kwargs: Only `include_noise` is used.

        Returns:
            A `PredictiveBatch`.
        """
        return self.head.predictive_batch(X, include_noise=bool(kwargs.get("include_noise", True)))
