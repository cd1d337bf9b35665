"""The regularised, preconditioned L-BFGS fit that every calibration uses."""

from collections.abc import Callable

import numpy as np
lazy from scipy import optimize

LossFn = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Maps parameters to the unregularised loss and its gradient, which has the parameters' shape."""

_DEFAULT_TOLERANCE = 1e7 * float(np.finfo(float).eps)  # SciPy's.


def minimise_regularised_loss(
    loss_fn: LossFn,
    prior: np.ndarray,
    ridge: np.ndarray | float,
    curvature: np.ndarray | None = None,
    *,
    lower_bound: np.ndarray | float = -np.inf,
    max_iterations: int = 300,
    tolerance: float = _DEFAULT_TOLERANCE,
) -> np.ndarray:
    """Minimises `loss_fn(params) + sum(ridge * (params - prior) ** 2) / 2`, starting from `prior`.

    Args:
      loss_fn: the loss and its gradient.
      prior: the centre of the penalty, in any shape. `ridge`, `curvature` and `lower_bound` broadcast to it.
      ridge: the positive strength of the penalty.
      curvature: an estimate of the diagonal of `loss_fn`'s Hessian. L-BFGS needs far fewer iterations when the
        parameters are scaled by it. None leaves them unscaled, which suffices for standardised features.
      lower_bound: the minimum of each parameter.
      max_iterations: the iteration limit.
      tolerance: the fit stops when an iteration lowers the objective by less than this fraction.

    Returns:
      The fitted parameters, in the shape of `prior`.
    """
    ridge = np.broadcast_to(ridge, prior.shape)
    scale = np.ones(prior.shape) if curvature is None else 1 / np.sqrt(ridge + curvature)

    def compute_objective(scaled_offset: np.ndarray) -> tuple[float, np.ndarray]:
        offset = scaled_offset.reshape(prior.shape) * scale
        loss, gradient = loss_fn(prior + offset)
        return loss + ridge.ravel() @ offset.ravel() ** 2 / 2, ((gradient + ridge * offset) * scale).ravel()

    result = optimize.minimize(
        compute_objective,
        np.zeros(prior.size),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(((lower_bound - prior) / scale).ravel(), np.inf),
        options={"maxiter": max_iterations, "ftol": tolerance},
    )
    return prior + result.x.reshape(prior.shape) * scale
