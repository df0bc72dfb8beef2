"""The order of a level in a parameter, from independent points."""

import numpy as np

from ratecheck.stats.limits import Array, Estimate


def slope_of(x: Array, y: Array, errors: Array) -> Estimate:
    """Of the weighted least-squares line through points with these standard errors."""
    from statsmodels.regression.linear_model import WLS

    design = np.column_stack([np.ones(len(x)), x - x.mean()])
    fit = WLS(y, design, weights=1 / (errors**2 + 1e-12)).fit(cov_type="fixed scale")
    return Estimate(float(fit.params[1]), float(fit.bse[1]))
