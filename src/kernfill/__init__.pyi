from . import datasets as datasets
from . import kernels as kernels
from .diagnostics.imputation_plots import plot_fills as plot_fills
from .diagnostics.profile import profile as profile
from .evaluation.amputation import ampute as ampute
from .evaluation.compare import compare as compare
from .impute.kernel_imputer import KernelImputer as KernelImputer
from .impute.mixture.imputer import MixtureKernelImputer as MixtureKernelImputer
from .io.reading.read_table import read_table as read_table
from .persistence.model_files import load as load
from .persistence.model_files import save as save
from .pooling.pool import pool as pool
from .svm.classifier import SVC as SVC
from .svm.regressor import SVR as SVR
from .tabular.data_warnings import DataWarning as DataWarning

__version__: str
