"""Adapter for statsmodels' MixedLM, whose variance parameters are relative to the residual's."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from kernfill.backend.arrays import Floats
from kernfill.pooling.analysis import FittedAnalysis

_FINITE_DIFFERENCE_STEP = 1e-4  # in standard errors


def read_mixed_model(fit: Any) -> FittedAnalysis:
    """Read the fixed effects, with Satterthwaite's degrees of freedom, and the variance components.

    A component is its ratio times the residual variance. Given the ratios, the log of the
    residual variance has variance 2 / df and is independent of them, so the delta method gives
    the variance of each component and of each squared standard error s. Then df = 2 / var(log s).
    """
    model, fixed_count = fit.model, fit.k_fe
    names = [*model.data.param_names, "Residual Var"]
    ratios = np.asarray(fit.params)[fixed_count:]
    covariance = np.asarray(fit.cov_params())
    ratio_covariance = covariance[fixed_count:, fixed_count:]
    components = fit.scale * np.append(ratios, 1)
    residual_df = fit.df_resid if fit.reml else fit.nobs
    gls = _GeneralisedLeastSquares(fit)
    if np.isfinite(ratio_covariance).all() and np.linalg.eigvalsh(ratio_covariance).min() >= 0:
        steps = _FINITE_DIFFERENCE_STEP * np.sqrt(np.diag(ratio_covariance))
        gradients = gls.compute_gradients(ratios, steps)
        log_variances = np.sum(gradients @ ratio_covariance * gradients, axis=1) + 2 / residual_df
        df = np.clip(2 / log_variances, 1, fit.df_resid)
        jacobian = fit.scale * np.eye(len(components), len(ratios))
        jacobian += np.outer(components, gradients[-1])
        component_covariance = jacobian @ ratio_covariance @ jacobian.T
        component_covariance += np.outer(components, components) * 2 / residual_df
    else:  # On the boundary of the parameter space, the Hessian gives no valid covariance.
        df = np.full(fixed_count + 1, gls.unit_count - 1.0)
        component_covariance = np.diag(np.full(len(components), np.nan))
    df = np.concatenate([df[:-1], np.full(len(ratios), gls.unit_count - 1), df[-1:]])
    rows, columns = np.tril_indices(fit.k_re)
    covariance_terms = {names[fixed_count + index] for index in np.flatnonzero(rows != columns)}
    component_names = tuple(names[fixed_count:])
    covariance = linalg.block_diag(covariance[:fixed_count, :fixed_count], component_covariance)
    return FittedAnalysis(
        names,
        np.append(fit.fe_params, components),
        np.diag(covariance),
        covariance,
        df=np.maximum(df, 1),
        uses_t_distribution=True,
        ancillary_terms=component_names,
        variance_components=tuple(name for name in component_names if name not in covariance_terms),
        row_count=int(fit.nobs),
    )


class _GeneralisedLeastSquares:
    """The model's GLS fit as a function of the variance ratios, from per-group cross-products."""

    def __init__(self, fit: Any) -> None:
        model = fit.model
        self.random_effect_count = fit.k_re
        self.group_products = []
        self.total_products = np.zeros((fit.k_fe + 1, fit.k_fe + 1))
        for group, (X, y) in enumerate(zip(model.exog_li, model.endog_li, strict=True)):
            designs = [matrices[group] for matrices in model.exog_vc.mats]
            widths = np.array([design.shape[1] for design in designs], dtype=int)
            if self.random_effect_count:
                designs.insert(0, model.exog_re_li[group])
            Z = np.hstack([D.toarray() if sparse.issparse(D) else D for D in designs])
            A = np.column_stack([X, y - X @ np.asarray(fit.fe_params)])
            self.group_products.append((Z.T @ Z, Z.T @ A, widths))
            self.total_products += A.T @ A
        # The independent units are the groups, or else the levels of the coarsest component.
        if self.random_effect_count:
            self.unit_count = len(self.group_products)
        else:
            self.unit_count = int(np.min(sum(widths for *_, widths in self.group_products)))

    def compute_gradients(self, ratios: Floats, steps: Floats) -> Floats:
        """Differentiate `_compute_log_variances` by each ratio. A ratio with step 0 gets 0."""
        base = self._compute_log_variances(ratios)
        gradients = np.zeros((len(base), len(ratios)))
        for index in np.flatnonzero(steps):
            perturbed_ratios = ratios.copy()
            perturbed_ratios[index] += steps[index]
            difference = self._compute_log_variances(perturbed_ratios) - base
            gradients[:, index] = difference / steps[index]
        return gradients

    def _compute_log_variances(self, ratios: Floats) -> Floats:
        """Return the log variances of the fixed effects and then the residual, up to constants."""
        k = self.random_effect_count
        effect_ratios, component_ratios = np.split(ratios, [k * (k + 1) // 2])
        lower_indices = np.tril_indices(k)
        effect_covariance = np.zeros((k, k))
        effect_covariance[lower_indices] = effect_covariance.T[lower_indices] = effect_ratios
        products = self.total_products.copy()
        for ZZ, ZA, widths in self.group_products:
            G = np.diag(np.append(np.zeros(k), np.repeat(component_ratios, widths)))
            G[:k, :k] = effect_covariance
            products -= ZA.T @ G @ np.linalg.solve(np.eye(len(G)) + ZZ @ G, ZA)
        inverse = np.linalg.inv(products[:-1, :-1])
        cross_product = products[-1, :-1]
        residual_sum_of_squares = products[-1, -1] - cross_product @ inverse @ cross_product
        return np.log(residual_sum_of_squares * np.append(np.diag(inverse), 1))
