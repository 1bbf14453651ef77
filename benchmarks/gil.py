"""The fraction of a fit that holds the GIL, which limits the speed-up from more cores.

Two py-spy processes sample a single-threaded fit: one always, and one only while it holds the GIL.
usage: gil.py [--lines]    --lines lists the source lines that hold the GIL longest.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import print_header, print_row
from scale import make_synthetic_case

import kernfill as kf

SHAPES = {
    "numeric": (20_000, 20, 0, 0),
    "mixed": (20_000, 20, 5, 4),
    "categorical": (20_000, 20, 20, 4),
}


def fit_profiled(X):
    kf.KernelImputer(n_jobs=1).fit(X)


def collect_samples(X):
    """Yield counts by innermost source line: of all samples, then of those holding the GIL."""
    py_spy = Path(sys.executable).with_name("py-spy")
    with tempfile.TemporaryDirectory() as directory:
        options = ["record", "--nonblocking", "-r", "400", "-f", "raw", "-p", str(os.getpid())]
        outputs = {"--idle": Path(directory, "all"), "--gil": Path(directory, "gil")}
        profilers = [
            subprocess.Popen([py_spy, *options, flag, "-o", path], stdout=subprocess.DEVNULL)
            for flag, path in outputs.items()
        ]
        time.sleep(1)
        fit_profiled(X)
        for profiler in profilers:
            profiler.send_signal(signal.SIGINT)
            profiler.wait()
        for path in outputs.values():
            counts = Counter()
            for line in path.read_text().splitlines():
                stack, count = line.rsplit(" ", 1)
                if fit_profiled.__name__ in stack:
                    counts[stack.split(";")[-1]] += int(count)
            yield counts


if __name__ == "__main__":
    print_header("A fit of 20,000 × 20", "columns", "fraction of time holding the GIL")
    for name, shape in SHAPES.items():
        X = make_synthetic_case(*shape).masked
        kf.KernelImputer(n_jobs=1).fit(X[:6000])
        all_samples, gil_samples = collect_samples(X)
        print_row(name, f"{gil_samples.total() / all_samples.total():.1%}")
        if "--lines" in sys.argv:
            print(*gil_samples.most_common(12), sep="\n")
