"""Shared benchmark utilities: timing, cached peer results and Markdown tables."""

import json
import os
import time
import warnings
from pathlib import Path

import numpy as np

os.environ.setdefault("THREADS", "2")
THREADS = int(os.environ["THREADS"])
BENCHMARK_DIRECTORY = Path(__file__).parent
warnings.simplefilter("ignore")


def time_call(function, *arguments, repeats=3):
    """Call `function` `repeats` times, and return its result and the median wall-clock seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def load_peer_results(name):
    """Load `peers/<name>.json`, or return an empty dict if the file does not exist."""
    path = BENCHMARK_DIRECTORY / "peers" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def get_cached_result(name, key, measure, recompute=False):
    """Return the entry `key` of `peers/<name>.json`, which holds results on two threads.

    If the entry is absent or `recompute` is true, call `measure` and store its result first.
    """
    results = load_peer_results(name)
    if recompute or key not in results:
        results[key] = measure()
        (BENCHMARK_DIRECTORY / "peers" / f"{name}.json").write_text(
            json.dumps(results, indent=1) + "\n"
        )
    return results[key]


def get_best_peer_error(suite, case_name):
    return min(
        result.get("error", np.inf) for result in load_peer_results(suite)[case_name].values()
    )


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_row(*cells):
    """Print one row of a Markdown table."""
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1))
