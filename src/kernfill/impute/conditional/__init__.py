"""The per-column conditional models of `KernelImputer`: features, regressors and calibration."""
