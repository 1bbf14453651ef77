"""R's mice as a scikit-learn transformer, run in one persistent R process.

RSCRIPT is the path of an Rscript executable that has mice.
"""

import functools
import os
import subprocess

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

_SERVER_SCRIPT = """
suppressMessages(library(mice)); set.seed(0); input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  n <- scan(text = line, quiet = TRUE)
  x <- as.data.frame(matrix(n[-(1:5)], ncol = n[1]))
  if (n[5]) x[[1]] <- factor(x[[1]])
  method <- c("pmm", "cart")[n[3]]
  imputed <- suppressWarnings(mice(x, m = n[2], method = method, maxit = n[4], printFlag = FALSE))
  stacked <- complete(imputed, "stacked")
  if (n[5]) stacked[[1]] <- as.numeric(as.character(stacked[[1]]))
  cat(sprintf("%.17g", t(as.matrix(stacked))), "\\n"); flush(stdout())
}
"""


@functools.cache
def _get_server():
    command = [os.environ.get("RSCRIPT", "Rscript"), "-e", _SERVER_SCRIPT]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_mice(X, m=1, method="pmm", iteration_count=5, first_is_factor=False):
    """Return `m` imputed copies of the numeric matrix `X`."""
    header = X.shape[1], m, 1 + (method == "cart"), iteration_count, int(first_is_factor)
    values = ["NA" if np.isnan(value) else repr(value) for value in X.T.ravel().tolist()]
    server = _get_server()
    print(*header, *values, file=server.stdin, flush=True)
    response = server.stdout.readline().replace("NA", "nan")
    return np.array(response.split(), float).reshape(m, *X.shape)


class MiceImputer(TransformerMixin, BaseEstimator):
    """Impute each table independently of the training data, as in Hernández Potiomkin (2015)."""

    def fit(self, X, y=None):
        self.n_features_in_ = np.shape(X)[1]
        return self

    def transform(self, X):
        X = np.asarray(X, float)
        return run_mice(X)[0] if np.isnan(X).any() else X
