"""Generated v2/recorded, with the code of release 0.2.0 on the path. Those files never change.

Each `NAME.json` names a model file and holds the release's results. For a model saved from Python,
they are calls on the rows in `NAME.parquet`. For one saved by a command, they are outputs for the
input text in the same JSON file. The models directly in v2 are recorded too.
"""

import datetime as dt
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import kernfill as kf
from kernfill import kernels

sys.path.insert(0, str(Path(__file__).parents[2] / "persistence"))
from recorded_calls import evaluate_call
from saved_models import read_members, rows_for, write_members

OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "v2" / "recorded"
ROW_COUNT = 60
rng = np.random.default_rng(0)


def add_missing(table, names, rate=0.15):
    return table.assign(**{n: table[n].mask(rng.random(len(table)) < rate) for n in names})


def draw_noise(scale=1.0, size=ROW_COUNT):
    return rng.normal(0, scale, size)


def compress_model(path):
    write_members(path, read_members(path))


def list_calls(model):
    calls = [
        {"method": name, "arguments": {}}
        for name in ("transform", "predict", "predict_proba", "decision_function")
        if hasattr(model, name)
    ]
    if isinstance(model, kf.SVR):
        calls.append({"method": "predict_interval", "arguments": {"level": 0.8}})
    if isinstance(model, kf.KernelImputer):
        calls.append({"method": "intervals", "arguments": {"level": 0.8}})
        calls.append({"method": "sample", "arguments": {"m": 2, "random_state": 0}})
        columns = [model.schema_.columns[j] for j in model.bounds_]
        calls += [
            {"method": "probabilities", "arguments": {"column": column.name}}
            for column in columns
            if column.levels
        ]
        calls += [{"method": name} for name in ("group_", "time_", "rules_")]
    return calls


def record_calls(name, model_file, rows):
    rows.to_parquet(OUTPUT_DIRECTORY / f"{name}.parquet")
    rows = pd.read_parquet(OUTPUT_DIRECTORY / f"{name}.parquet")
    model = kf.load(OUTPUT_DIRECTORY / model_file)
    calls = [call | {"result": evaluate_call(model, rows, call)} for call in list_calls(model)]
    recording = {"model": model_file, "calls": calls}
    (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(recording) + "\n")


def record_model(name, model, rows):
    kf.save(model, OUTPUT_DIRECTORY / f"{name}.kf")
    compress_model(OUTPUT_DIRECTORY / f"{name}.kf")
    record_calls(name, f"{name}.kf", rows)
    return model


def record_imputer(name, table, rows=None, **options):
    """By default on 8 incomplete rows and 4 complete ones."""
    incomplete = table.isna().any(axis=1)
    rows = pd.concat([table[incomplete][:8], table[~incomplete][:4]]) if rows is None else rows
    return record_model(name, kf.KernelImputer(**options).fit(table), rows)


def record_keys():
    site, step = np.divmod(np.arange(120), 20)
    level = 3 * draw_noise(size=6)[site] + np.sin(step / 3 + site) + draw_noise(0.05, 120)
    table = pd.DataFrame({"site": [f"s{k}" for k in site], "level": level})
    table["date"] = pd.Timestamp("2024") + pd.to_timedelta(step, "D")
    table = add_missing(table, ["level"])
    later = table[20:32].assign(date=lambda rows: rows["date"] + pd.Timedelta(days=20))
    rows = pd.concat([table[:20], later, table[40:52].assign(site="new")])
    found = record_imputer("found_keys", table, rows)
    assert (found.group_, found.time_) == ("site", "date")
    record_imputer("named_keys", table, rows, group="site", time="date")
    record_imputer("named_group", table.drop(columns="date"), group="site", time=None)
    series = table[:60].drop(columns="site").set_axis(pd.date_range("2024", periods=60, name="day"))
    record_imputer("index_time", series[["level"]], series[["level"]][30:], time="day", group=None)


def record_rules():
    a, b = rng.uniform(1, 9, (2, ROW_COUNT)).round(3)
    city, region = rng.integers(6, size=150), rng.integers(3, size=150)
    start = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(200, size=150), "D")
    end = start + pd.to_timedelta(rng.integers(40, size=150), "D")
    one_hot = {name: region == k for k, name in enumerate(("north", "south", "west"))}
    cases = {
        "sum": ({"a": a, "b": b, "total": a + b}, "total = a + b"),
        "product": ({"a": a, "b": b, "area": a * b}, "area = a * b"),
        "order": ({"start": start, "end": end}, "start <= end"),
        "one_hot": ({n: v.astype(float) for n, v in one_hot.items()}, "north + south + west = 1"),
        "lookup": (
            {"city": [f"c{k}" for k in city], "country": [f"n{k // 2}" for k in city]},
            "city -> country",
        ),
    }
    for name, (columns, rule) in cases.items():
        table = add_missing(pd.DataFrame(columns), columns)
        rows = pd.concat([table[table.isna().sum(axis=1) == k][:4] for k in range(3)])
        options = {"group": None, "time": None}
        found = record_imputer(f"found_{name}", table, rows, **options)
        assert len(found.rules_) == 1, (name, found.rules_)
        record_imputer(f"declared_{name}", table, rows, rules=[rule], find_rules=False, **options)


def record_columns():
    x = draw_noise()
    lead = np.exp(x + draw_noise(0.4))
    limit = rng.choice([0.5, 0.8], ROW_COUNT)
    censored = pd.DataFrame({"x": x, "lead": np.where(lead < limit, np.nan, lead)})
    bounds = {"lead": (0, "limit")}
    table = censored.assign(limit=limit)
    assert record_imputer("censored_by_bounds", table, bounds=bounds, leave=["limit"]).tails_
    limits = {
        "lead <": np.where(lead < limit, limit, np.nan),
        "lead >": np.where(lead > 3, 3.0, np.nan),
    }
    table = add_missing(censored.assign(lead=censored["lead"].mask(lead > 3), **limits), ["lead"])
    assert record_imputer("censored_by_limits", table, table[:30]).tails_
    minutes = (100 * x + draw_noise(20)).astype(int) % 1440
    table = pd.DataFrame({"x": x, "angle": (30 * x + draw_noise(8)) % 360})
    table["clock"] = [dt.time(*divmod(int(minute), 60)) for minute in minutes]
    table = add_missing(table, ["angle", "clock"])
    periodic = record_imputer("periodic", table, cyclic={"angle": 360}, find_rules=False)
    assert [bool(column.period) for column in periodic.schema_.columns] == [False, True, True]
    table = add_missing(pd.DataFrame({"x": x, "depth": 20 + x + draw_noise(0.3)}), ["x", "depth"])
    table.loc[1:6:2, "depth"] = -9999
    assert record_imputer("sentinels", table, table[:20]).schema_.columns[1].sentinels
    patient = np.arange(ROW_COUNT) // 3
    table = pd.DataFrame({"patient_id": [f"P{k}" for k in patient]})
    table = add_missing(table.assign(score=x[patient] + draw_noise(0.2)), ["score"])
    assert record_imputer("hashed_codes", table, group=None).schema_.columns[0].salt
    assert record_imputer("hashed_group", table, group="patient_id").dependence_.group.salt
    table = pd.DataFrame({"smoker": np.where(x > 0, "yes", "no"), "age": 40 + 9 * x})
    table["cigarettes"] = np.where(x > 0, (8 + 4 * x + draw_noise()).round(), np.nan)
    table = add_missing(table, ["smoker", "cigarettes"], 0.25)
    only_if = {"cigarettes": {"smoker": ["yes"]}}
    record_imputer("only_if", table, table[:20], only_if=only_if, add_indicator=True)


def record_kernels():
    x, z = draw_noise(size=(2, ROW_COUNT))
    table = pd.DataFrame({"x": x, "z": z, "grade": np.where(x + z > 0, "high", "low")})
    table, y = add_missing(table, ["x", "z", "grade"]), np.sin(x) + z
    labels, rows = np.array(["a", "b", "c"])[np.digitize(y, [-0.5, 0.5])], table[:10]
    for name in ("ConditionalRBF", "ExtendedRBF", "ExtendedPolynomial", "ExtendedKernel"):
        kernel_class = getattr(kernels, name)
        record_model(f"kernel_{name}", kernel_class().fit(table[:20]), rows)
        record_model(f"svc_{name}", kf.SVC(kernel_class()).fit(table, labels), rows)
        record_model(f"svr_{name}", kf.SVR(kernel_class()).fit(table, y), rows)
    record_model("default_features", kernels.KernelFeatures(n_components=8).fit(table), rows)
    for method in ("single", "published"):
        mixture = kf.MixtureKernelImputer(method=method, residuals=method == "single")
        record_model(f"mixture_{method}", mixture.fit(table), rows)
    matrix = kernels.ExtendedRBF().fit_transform(table[:30])
    frame = pd.DataFrame(matrix).rename(columns=str)
    record_model("precomputed", kf.SVC("precomputed").fit(frame, labels[:30]), frame[:4])
    x, z = draw_noise(size=(2, 1500))
    table = pd.DataFrame({"x": x, "z": z, "shop": [f"s{k % 40}" for k in range(1500)]})
    table["day"] = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(700, size=1500), "D")
    table, y = add_missing(table, ["x", "z"], 0.05), x + np.sin(z) + np.arange(1500) % 40 / 20
    learned = record_model("learned_svc", kf.SVC().fit(table, y > 1), table[:10])
    assert learned.solution_.slopes is not None


def run_command(directory, *arguments):
    command = [sys.executable, "-m", "kernfill", *map(str, arguments)]
    return subprocess.run(
        command, cwd=directory, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def record_commands():
    """Decimal commas, day-first dates, yes and no, units, a missing code and censored cells."""
    age = rng.integers(18, 80, ROW_COUNT)
    days = pd.Timestamp("2021") + pd.to_timedelta(age * 9 + rng.integers(90, size=ROW_COUNT), "D")
    lead = np.exp(age / 40 + draw_noise(0.3))
    columns = {
        "weight": [f"{value:.1f}".replace(".", ",") for value in 50 + age / 2 + draw_noise(2)],
        "seen": days.strftime("%d.%m.%Y"),
        "smoker": np.where(age + draw_noise(6) > 50, "yes", "no"),
        "rate": [f"{value}%" for value in age + rng.integers(9, size=ROW_COUNT)],
        "lead": [f"{v:.2f}".replace(".", ",") if v > 2 else "<2,00" for v in lead],
    }
    table = add_missing(pd.DataFrame(columns), columns).fillna({"weight": "-9"})
    table = table.assign(age=age, band=np.where(age > 45, "old", "young"))
    table.insert(0, "record_id", [f"R{k}" for k in range(ROW_COUNT)])
    text = table[:14].to_csv(sep=";", index=False)
    fill, predict = ["impute", "input.csv", "--model", "MODEL"], ["predict", "MODEL", "input.csv"]
    cases = {
        "command_impute": (
            ["impute", "-o", "filled.csv", "--ignore", "band", "--leave", "age", "--save-model"],
            [fill, [*fill, "--draws", "2"]],
        ),
        "command_classifier": (["train", "--target", "band", "--ignore", "age", "-o"], [predict]),
        "command_regressor": (["train", "--target", "age", "-o"], [[*predict, "--level", "0.8"]]),
    }
    for name, (training, uses) in cases.items():
        path, commands = OUTPUT_DIRECTORY / f"{name}.kf", []
        with tempfile.TemporaryDirectory() as directory:
            table.to_csv(Path(directory, "training.csv"), sep=";", index=False)
            Path(directory, "input.csv").write_text(text)
            run_command(directory, *training, path, "training.csv", "--missing", "weight=-9")
            compress_model(path)
            for arguments in uses:
                output = run_command(directory, *(path if a == "MODEL" else a for a in arguments))
                commands.append({"arguments": arguments, "output": output})
        recording = {"model": path.name, "input": text, "commands": commands}
        (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(recording) + "\n")


if __name__ == "__main__":
    assert kf.__version__ == "0.2.0" and kf.storage.archive.FORMAT_VERSION == 2
    warnings.simplefilter("ignore", kf.DataWarning)
    for path in sorted(OUTPUT_DIRECTORY.parent.glob("*.kf")):
        record_calls(path.stem, f"../{path.name}", rows_for(kf.load(path)))
    record_keys()
    record_rules()
    record_columns()
    record_kernels()
    record_commands()
