"""Outputs behave like those of other Unix commands, though they are written atomically."""

import os
from pathlib import Path

import pytest

from kernfill.tabular.atomic_files import check_writable, is_private, open_atomic

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd and file ownership")


@pytest.mark.parametrize("use_symlink", [False, True])  # /dev/stdout is such a symlink
def test_descriptor_in_append_mode_is_appended_to(run_cli, use_symlink):
    Path("in.csv").write_text("a,b\n1,7\n2,\n3,7\n")
    Path("log.csv").write_text("earlier\n")
    with open("log.csv", "ab") as log:
        output = Path(f"/dev/fd/{log.fileno()}")
        if use_symlink:
            Path("stdout").symlink_to(output)
        assert run_cli("impute", "in.csv", "-o", "stdout" if use_symlink else output)[0] == 0
        log.write(b"later\n")
    assert Path("log.csv").read_text() == "earlier\na,b\n1,7\n2,7\n3,7\nlater\n"


@pytest.mark.parametrize("is_private_output", [False, True])
def test_replaced_file_keeps_its_owner_and_group(tmp_path, is_private_output):
    if os.geteuid():
        pytest.skip("only root can change a file's owner")
    path = tmp_path / "table.csv"
    path.write_bytes(b"old")
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    with open_atomic(path, is_private_output) as stream:
        stream.write(b"new")
    file_stat = path.stat()
    assert (file_stat.st_uid, file_stat.st_gid, path.read_bytes()) == (1234, 5678, b"new")
    assert file_stat.st_mode & 0o777 == (0o600 if is_private_output else 0o640) and not is_private(
        path
    )


@pytest.mark.parametrize("stem", ["表" * 81, "x" * 251])
def test_file_name_of_maximum_length_is_written(tmp_path, stem):
    path = tmp_path / f"{stem}.csv"
    check_writable(path)
    with open_atomic(path) as stream:
        stream.write(b"a")
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"a"
