"""Reading and writing JSON Lines."""

import gzip
import json
from pathlib import Path

import pytest

import kernfill as kf

LINES = [
    '{"x": 1.50, "kind": "é", "ok": true, "tags": [1.10, {"x": null}]}',
    '{ "kind":"b" , "x" : null , "ok":false }',
    "",
    "{}",
    '{"x": 2e0, "kind": null, "ok": true, "tags": []}',
]


def test_keys_are_columns_and_absent_keys_are_missing(tmp_path):
    (tmp_path / "in.gz").write_bytes(gzip.compress("\n".join(LINES).encode()))
    assert kf.read_table(tmp_path / "in.gz").rows() == [
        (1.5, "é", True, '[1.10,{"x":null}]'),
        (None, "b", False, None),
        (None, None, None, None),
        (2.0, None, True, "[]"),
    ]


def test_string_among_numbers_is_missing_or_an_error(tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text('{"x": 1}\n{"x": "NA"}\n{"x": "refused"}\n')
    with pytest.raises(ValueError, match="'refused' in line 3"):
        kf.read_table(path)
    assert kf.read_table(path, missing={"x": ["refused"]})["x"].to_list() == [1, None, None]
    assert kf.read_table(path, categorical=["x"])["x"][2] == "refused"


@pytest.mark.filterwarnings("ignore:The values in .* may be structurally missing")
def test_only_missing_values_are_rewritten(run_cli):
    Path("in.jsonl").write_bytes("\r\n".join(LINES * 10).encode())
    assert run_cli("impute", "in.jsonl", "-o", "out.jsonl")[0] == 0
    lines = Path("out.jsonl").read_bytes().decode().split("\r\n")
    assert len(lines) == 50 and lines[::5] == LINES[:1] * 10 and not lines[2]
    assert lines[1].startswith('{ "kind":"b" , "x" : ')
    for record in map(json.loads, filter(None, lines)):
        value_types = [type(record[key]) for key in ("x", "kind", "ok", "tags")]
        assert value_types == [float, str, bool, list]


def test_csv_converts_to_json_lines(run_cli):
    Path("in.csv").write_text("a,b\n" + "1,u\n,v\n3,u\n" * 5)
    assert run_cli("impute", "in.csv", "-o", "out.jsonl")[0] == 0
    records = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert len(records) == 15 and records[0] == {"a": 1, "b": "u"} and records[1]["a"] in (1, 2, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": \n', "Line 2"),
        ('{"a": 1}\n[1]\n', "Line 2"),
        ('# note\n{"a": 1}\n{"a": 2}\n', "Line 1"),
        ('{"data": [{"a": 1}]}', "not a table"),
        ('{"a": 1}\n' + "[" * 100_000, "Line 2"),
    ],
    ids=["truncated", "list", "comment", "document", "deeply nested"],
)
def test_non_tabular_json_is_rejected(tmp_path, text, message):
    (tmp_path / "in.jsonl").write_text(text)
    with pytest.raises(ValueError, match=message):
        kf.read_table(tmp_path / "in.jsonl")
