"""What a Bayesian linear head can be asked: its posterior, predictions, draws and covariances."""

import math
from typing import Any

import torch
from torch import Tensor

from jaxregress.core import checks, head, joint, radial
from torch_compat import _xp as xp
from torch_compat.prediction import PredictiveBatch
from torch_compat.test_time import _rbf
from torch_compat.test_time._base import Float64Head, refuse_non_finite
from torch_compat.test_time._state import HeadState


class LinearPosterior(Float64Head):
    """The methods of `BayesianLinearHead` that leave it unchanged."""

    _state: HeadState
    rbf_centers: int | None
    rbf_gamma: float | None

    @property
    def is_fitted(self) -> bool:
        """Whether the head has learnt since it was made or reset."""
        return self._state.fitted

    @property
    def output_noise(self) -> Tensor:
        """Each output's noise variance, (out_features,)."""
        return self._out(self._state.output_noise)

    @property
    def output_prior_precision(self) -> Tensor:
        """The prior precision in use for each weight, (out_features, width)."""
        return self._out(self._state.prior.precisions)

    @property
    def output_covariance(self) -> Tensor:
        """Each output's covariance of its weights, (out_features, width, width)."""
        root = head.weight_root(xp, self._state.factored)
        return self._out(root @ root.mT).expand(self.out_features, -1, -1).clone()

    @property
    def posterior_mean(self) -> Tensor:
        """The weights' mean, (out_features, width)."""
        return self._out(head.weight_mean(xp, self._state.factored))

    @property
    def posterior_precision(self) -> Tensor:
        """The inverse of `posterior_covariance`, (width, width)."""
        state = self._state.averaged()
        width = state.prior.mean.shape[1]
        return self._out((state.prior.gram + state.data.gram / state.noise[0])[:width, :width])

    @property
    def posterior_covariance(self) -> Tensor:
        """The weights' covariance, (width, width).

        Where the outputs differ, it is that of an output with their mean noise variance, prior
        variance and rows. `output_covariance` has each one's own.
        """
        root = head.weight_root(xp, self._state.averaged().factored)[0]
        return self._out(root @ root.T)

    @property
    def noise_covariance(self) -> Tensor:
        """The noise's covariance between outputs, (out_features, out_features).

        Its diagonal is `output_noise`, and its correlations are those of the residuals of the rows
        that had every output.
        """
        state = self._state
        post = state.factored
        weights = head.uncentre(xp, post.centre, post.weights, post.weights.shape[1])
        to_residuals = torch.cat([-weights, xp.eye_like(weights, self.out_features)], dim=1)
        scatter = to_residuals @ state.data.gram @ to_residuals.T
        return self._out(
            joint.noise_covariance(xp, scatter, state.data.complete, state.output_noise)
        )

    def predict(
        self,
        features: Any,
        *,
        return_std: bool = False,
        include_noise: bool = True,
        sample_weight: Any = None,
    ) -> dict[str, Tensor]:
        """Predict new rows.

        Args:
            features: (rows, in_features).
            return_std: Also return "variance" and "std".
            include_noise: Count the noise in the variance, and not only the doubt about the
                weights.
            sample_weight: (rows,): each row's noise variance is the head's over its weight.

        Returns:
            A dict with "mean" and, if asked, "variance" and "std": each (rows, out_features).
        """
        mean, variance = self._moments(features, return_std)
        out = self._out
        if not return_std:
            return {"mean": out(mean)}
        noise = self._state.noise
        if include_noise and sample_weight is None and len(noise) == 1:
            variance = variance + noise[0]
        elif include_noise:
            mean = xp.as_tensor(mean)
            variance = xp.as_tensor(variance) + self._noise(sample_weight, len(mean))
        if variance.shape != mean.shape:
            variance = variance + 0 * mean
        return {"mean": out(mean), "variance": out(variance), "std": out(variance**0.5)}

    def predictive_batch(
        self, features: Any, *, include_noise: bool = True, sample_weight: Any = None
    ) -> PredictiveBatch:
        """Predict new rows, with the parts of the variance.

        Args:
            features: (rows, in_features).
            include_noise: Count the noise in the variance, and not only the doubt about the
                weights.
            sample_weight: (rows,): each row's noise variance is the head's over its weight.

        Returns:
            A `PredictiveBatch` of tensors (rows, out_features). Its `extra` has
            "epistemic_variance", "aleatoric_variance", "posterior_trace" and
            "n_observations_seen".
        """
        state = self._state
        mean, epistemic = map(xp.as_tensor, self._moments(features, True))
        noise = self._noise(sample_weight, len(mean)) if include_noise else mean.new_zeros(())
        extra = {
            "epistemic_variance": epistemic,
            "aleatoric_variance": noise,
            "posterior_trace": state.trace,
            "n_observations_seen": state.trace.new_tensor(state.data.rows),
            "std": (noise + epistemic).sqrt(),
        }
        extra = {name: self._out(value).expand(mean.shape).clone() for name, value in extra.items()}
        mean = self._out(mean)
        return PredictiveBatch(point=mean, mean=mean, std=extra.pop("std"), extra=extra)

    def sample_weights(
        self, n_samples: int, *, generator: torch.Generator | None = None, prior: bool = False
    ) -> Tensor:
        """Draw weights from the posterior.

        Args:
            n_samples: The number of draws.
            generator: The source of randomness; by default torch's own.
            prior: Draw from the prior that the head was given, which needs no data.

        Returns:
            (n_samples, out_features, width), with the intercept last.
        """
        post = (self._state.without_data() if prior else self._fitted_state()).factored
        normals = self._normals(n_samples, generator)
        # The covariance's lower Cholesky factor, found without squaring its condition number.
        upper = torch.linalg.qr(head.weight_root(xp, post).mT, mode="r").R
        lower = upper.mT * upper.diagonal(dim1=1, dim2=2).sign()[:, None]
        return self._out(head.sample(head.weight_mean(xp, post), lower, normals))

    def sample_functions(
        self, features: Any, n_samples: int = 1, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw functions, and give their values at these rows, without noise.

        Before any data they come from the prior.

        Args:
            features: (rows, in_features). RBF centres that are not yet chosen are taken from
                these rows, for this call alone.
            n_samples: The number of draws.
            generator: The source of randomness; by default torch's own.

        Returns:
            (n_samples, rows, out_features).
        """
        design = self._finite_design(features, generator)
        normals = self._normals(n_samples, generator)
        return self._out(joint.sample_functions(self._state.factored, design, normals))

    def joint_covariance(self, features: Any) -> Tensor:
        """The covariance of the function's values at these rows, without noise.

        Args:
            features: (rows, in_features), as for `sample_functions`.

        Returns:
            (out_features, rows, rows). Its diagonals are the epistemic variances.
        """
        design = self._finite_design(features, None)
        return self._out(joint.covariance(xp, self._state.factored, design))

    def _fitted_state(self) -> HeadState:
        if not self._state.fitted:
            raise RuntimeError("this head has not been fitted; call fit first")
        return self._state

    def _noise(self, sample_weight: Any, rows: int) -> Tensor:
        noise = self._state.factored.noise_variance
        weights = self._weights(sample_weight, rows)
        return noise if weights is None else noise / weights[:, None]

    def _normals(self, n_samples: int, generator: torch.Generator | None) -> Tensor:
        checks.count("n_samples", n_samples)
        device = self._device if generator is None else generator.device
        shape = n_samples, *self._state.given.mean.shape
        normals = torch.randn(shape, generator=generator, dtype=self._dtype, device=device)
        return normals.to(self._home).double()  # moved first: their device may lack float64

    def _finite_design(self, features: Any, generator: torch.Generator | None) -> Tensor:
        x = self._features(features)
        refuse_non_finite(features=x)
        if not self.rbf_centers:
            return x
        basis = self._state.rbf or _rbf.choose(x, self.rbf_centers, self.rbf_gamma, generator)
        return radial.expand(xp, x, *basis)

    def _moments(self, features: Any, with_variance: bool) -> tuple[Any, Any]:
        """The mean (rows, outputs) and the epistemic variance (rows, groups)."""
        state = self._fitted_state()
        x = design = self._features(features)
        if state.rbf:
            design = radial.expand(xp, x, *state.rbf)
        mean, variance = state.moments(design, with_variance, self._dtype != torch.float64)
        if not math.isfinite(mean.sum()):
            refuse_non_finite(features=x)
        return mean, variance
