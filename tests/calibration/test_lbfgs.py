import numpy as np
import pytest

from gmh_jax.calibration.lbfgs import minimise_regularised_loss

CURVATURE = np.array([[1e4, 1.0, 30.0], [5.0, 1e3, 0.1]])
MINIMUM = np.array([[1.0, -2.0, 3.0], [-4.0, 5.0, 6.0]])
PRIOR = np.full((2, 3), 0.5)
RIDGE = np.array([[1.0], [10.0]])
REGULARISED_MINIMUM = (CURVATURE * MINIMUM + RIDGE * PRIOR) / (CURVATURE + RIDGE)


def quadratic_loss(params):
    return (CURVATURE * (params - MINIMUM) ** 2).sum() / 2, CURVATURE * (params - MINIMUM)


@pytest.mark.parametrize("curvature", [None, CURVATURE], ids=["unscaled", "preconditioned"])
@pytest.mark.parametrize("lower_bound", [-np.inf, 0.0])
def test_minimise_regularised_loss_matches_closed_form(curvature, lower_bound):
    params = minimise_regularised_loss(quadratic_loss, PRIOR, RIDGE, curvature, lower_bound=lower_bound)
    np.testing.assert_allclose(params, np.maximum(REGULARISED_MINIMUM, lower_bound), atol=1e-3)


def test_minimise_regularised_loss_converges_faster_with_curvature():
    preconditioned, unscaled = (
        minimise_regularised_loss(quadratic_loss, PRIOR, RIDGE, curvature, max_iterations=3)
        for curvature in (CURVATURE, None)
    )
    assert np.abs(preconditioned - REGULARISED_MINIMUM).max() < 1e-6
    assert np.abs(unscaled - REGULARISED_MINIMUM).max() > 0.1
