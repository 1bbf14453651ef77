"""The default imputer."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.utils.validation import check_is_fitted

from kernfill.impute.constraints.conditions import OnlyIf
from kernfill.impute.constraints.quantities import list_codes
from kernfill.impute.distributions.shifts import parse_shifts
from kernfill.impute.estimator import Imputer
from kernfill.impute.fitting import ModelFit
from kernfill.impute.kernel_model import KernelModel, fit_kernel_model
from kernfill.impute.preparation import TrainingTable
from kernfill.impute.state import FittedState
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.parameter_checks import check_positive_integer
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import ColumnSelector, resolve_column_indices
from kernfill.tabular.types import Table, TableT


@expand_docstring()
class KernelImputer(Imputer):
    """Impute the missing values of a table with numeric, categorical and date columns.

    Gaussian mixtures first complete each row. Their prediction for a cell is stacked with local
    kernel averages over similar rows, weighted by held-out error. Time and memory are linear in
    the rows. Tables may be pandas, polars, Arrow or NumPy, and the output has the input's type.

    Parameters
    ----------
    group, time : column, index level, "auto" or None
        The entity and the time of each row. A missing value is then also imputed from the other
        rows of its group and from those near it in time. "auto" uses a key only if it lowers the
        held-out error, and None never. If one is named, the rows given to `transform` inform each
        other.
    rules : list of str, optional
        Equations, inequalities and lookups that every imputed value satisfies, such as
        `"bmi = weight / height**2"`, `"start <= end"` or `"city -> country"`.
    find_rules : bool, default True
        Also enforce the sums, products, inequalities, lookups and structural zeros that the
        observed cells satisfy, unless they raise the held-out error.
    cyclic : dict, optional
        The period of each periodic column, as in `{"wind_direction": 360}`. Times of day are
        periodic unless their period is None.
    {categorical, ordinal, numeric, ignore}
    {leave, bounds, only_if, add_indicator, n_jobs, device, random_state}

    Attributes
    ----------
    {report_}
    group_, time_ : column, index level or None
        The keys in use, whether detected or named.
    rules_ : list of str
        The enforced rules: the declared ones, followed by the found ones.

    Examples
    --------
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> imputed = kf.KernelImputer().fit_transform(table)
    >>> table["sex"].null_count(), imputed["sex"].null_count()
    (11, 0)
    """

    state_: FittedState[KernelModel]
    _has_censoring = True

    def __init__(
        self,
        *,
        group: Any = "auto",
        time: Any = "auto",
        rules: Sequence[str] | None = None,
        find_rules: bool = True,
        categorical: ColumnSelector = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        numeric: ColumnSelector = None,
        ignore: ColumnSelector = None,
        leave: ColumnSelector = None,
        bounds: Mapping[Any, Sequence[Any]] | None = None,
        only_if: OnlyIf = None,
        cyclic: Mapping[Any, float | None] | None = None,
        add_indicator: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    def _fit_model(self, table: TrainingTable) -> ModelFit:
        return fit_kernel_model(self.random_state, table)

    @property
    def rules_(self) -> list[str]:
        """The enforced rules, declared or found, in the syntax of `rules`."""
        return list(self.state_.constraints.rules.texts)

    @property
    def group_(self) -> Any:
        """The name of the column or index level that is used as the group, or None."""
        return key.name if (key := self.state_.keys[0]) else None

    @property
    def time_(self) -> Any:
        """The name of the column or index level that is used as the time, or None."""
        return key.name if (key := self.state_.keys[1]) else None

    @expand_docstring()
    def sample(
        self,
        X: TableT,
        m: int = 20,
        *,
        where: Table | None = None,
        delta: Mapping[Any, Any] | None = None,
        random_state: Any = None,
    ) -> list[TableT]:
        """Draw `m` random imputations of a table's missing values: multiple imputation.

        Draws reflect the dependence between one row's missing values, and the uncertainty of the
        fit. They stay within `bounds` if given, and may otherwise exceed the observed range.

        Parameters
        ----------
        {X}
        m : int, default 20
            The number of draws.
        {where}
        delta : dict, optional
            For a sensitivity analysis, the offset to add to a column's draws: a number or one for
            each row, in order, as in `{"score": -5}`. Dates shift by days. A level takes log odds,
            as in `{"smoker": {"yes": 0.7}}`. The row's other draws are conditioned on the shifted
            value, and bounds still apply.
        random_state : int or NumPy generator, optional
            Two calls differ unless it is set.

        Returns
        -------
        list of tables
            `m` imputed copies of `X`. Analyse each, and combine the results with `pool`.

        References
        ----------
        Rubin (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> imputer = kf.KernelImputer().fit(table)
        >>> len(imputer.sample(table, m=3, random_state=0))
        3
        """
        check_positive_integer("m", m, "a whole number of draws")
        transform, values = self._read_values(X)
        shifts = parse_shifts(delta, self.schema_, self.state_.constraints.ranges, values)
        with self._use_compute_resources():
            pipeline = self._build_pipeline(transform, values, where)
            indicators = self._get_indicators()
            draws = pipeline.draw_samples(m, create_rng(random_state), shifts)
            return [transform.invert_values(samples, mask, indicators) for samples, mask in draws]

    @expand_docstring()
    def intervals(self, X: TableT, level: float = 0.9) -> tuple[TableT, TableT]:
        """Compute a prediction interval for each missing number or date.

        Parameters
        ----------
        {X}
        level : float, default 0.9
            The probability that a missing value lies in its interval.

        Returns
        -------
        low, high : tables
            Copies of `X` with the lower and upper limits in the missing cells. An observed cell is
            its own limit. A missing categorical value stays missing; see `probabilities`.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> imputer = kf.KernelImputer().fit(table)
        >>> low, high = imputer.intervals(table)
        >>> (low["body_mass_g"] < high["body_mass_g"]).sum()
        2
        """
        if not 0 < level < 1:
            raise ValueError(
                f"level is {level!r}. Give a probability between 0 and 1, such as 0.9."
            )
        transform, values = self._read_values(X)
        with self._use_compute_resources():
            limits, mask = self._build_pipeline(transform, values).compute_intervals(level)
        indicators = self._get_indicators()
        lower, upper = (transform.invert_values(limit, mask, indicators) for limit in limits)
        return lower, upper

    @expand_docstring()
    def probabilities(self, X: TableT, column: Any) -> TableT:
        """Predict the probability of each level of a column, in each row.

        Parameters
        ----------
        {X}
        column : name or position
            An imputed categorical column.

        Returns
        -------
        table
            Of the type of `X`, with a column for each of `levels(column)`, in that order. An
            observed level has probability 1.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> imputer = kf.KernelImputer().fit(table)
        >>> imputer.probabilities(table, "sex").shape
        (344, 2)
        """
        transform, values = self._read_values(X)
        levels = self.levels(column)
        (index,) = resolve_column_indices([column], self.schema_.names, "column")
        fitted_column = self.schema_.columns[index]
        codes = list_codes(fitted_column)
        with self._use_compute_resources():
            pipeline = self._build_pipeline(transform, values)
            probabilities = pipeline.compute_probabilities(index, codes)
        by_level = dict(zip(fitted_column.get_labels(codes), probabilities.T, strict=True))
        return transform.frame.create_like({level: by_level[level] for level in levels})

    def levels(self, column: Any) -> list[Any]:
        """List the levels of a column.

        Parameters
        ----------
        column : name or position
            An imputed categorical column.

        Returns
        -------
        list
            In their order if the column is ordinal, or else sorted.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> imputer = kf.KernelImputer().fit(table)
        >>> imputer.levels("sex")
        ['female', 'male']
        """
        check_is_fitted(self)
        (index,) = resolve_column_indices([column], self.schema_.names, "column")
        fitted_column = self.schema_.columns[index]
        if not (fitted_column.is_categorical and index in self.state_.constraints.ranges):
            raise ValueError(
                f"Column {fitted_column.name!r} is not an imputed categorical column. If it is "
                "numeric, use intervals."
            )
        if fitted_column.is_binary:
            return fitted_column.get_labels(list_codes(fitted_column))
        if fitted_column.column_type == "ordered":
            return list(fitted_column.levels)
        return sorted(fitted_column.levels, key=lambda level: (isinstance(level, str), level))
