import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from fedfit.cli import app
from fedfit_client.privacy.audit import HEAD, LOG, AuditLog, Verification
from fedfit_common.errors import SettingsError


def write(folder, count=5, **fields):
    with closing(AuditLog(folder)) as log:
        return [log.append("reply", study=f"s{i}", **fields) for i in range(count)]


def faults(folder, anchor=None):
    verification = Verification(folder, anchor)
    list(verification)
    return verification.faults


def lines(folder):
    return (folder / LOG).read_bytes().splitlines(keepends=True)


def test_the_chain_can_be_checked_from_its_description_alone(tmp_path):
    write(tmp_path, note='a "quoted"\nline, "hash": "é')
    previous = "0" * 64
    for number, line in enumerate(lines(tmp_path), 1):
        entry = json.loads(line)
        start = line[: line.rindex(b', "hash": "')]
        assert entry["hash"] == hashlib.sha256(previous.encode() + start).hexdigest()
        assert (entry["format"], entry["n"]) == (1, number)
        previous = entry["hash"]
    assert number == 5
    assert faults(tmp_path) == []


def test_any_changed_byte_or_cut_fails(tmp_path):
    write(tmp_path)
    sound = (tmp_path / LOG).read_bytes()

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(sound) - 1), st.integers(1, 255), st.booleans())
    def check(place, flip, cut):
        rest = b"" if cut else bytes([sound[place] ^ flip]) + sound[place + 1 :]
        (tmp_path / LOG).write_bytes(sound[:place] + rest)
        assert faults(tmp_path)

    check()


@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [1, 2, 3, 4], [0, 1, 3, 4], [0, 2, 1, 3, 4], []])
def test_missing_or_moved_entries_fail_and_later_entries_do_not_heal_that(tmp_path, kept):
    write(tmp_path)
    sound = lines(tmp_path)
    (tmp_path / LOG).write_bytes(b"".join(sound[index] for index in kept))
    assert faults(tmp_path)
    write(tmp_path)
    assert faults(tmp_path)


@pytest.mark.parametrize("name", [LOG, HEAD])
def test_a_deleted_file_fails(tmp_path, name):
    write(tmp_path)
    (tmp_path / name).unlink()
    assert faults(tmp_path)
    write(tmp_path)
    assert faults(tmp_path)


def test_a_noted_hash_exposes_a_rewrite_of_both_files(tmp_path):
    noted = write(tmp_path / "true")[2].hash
    write(tmp_path / "forged", forged=True)
    assert faults(tmp_path / "true", noted) == faults(tmp_path / "forged") == []
    assert noted in faults(tmp_path / "forged", noted)[0]


def test_a_writer_that_died_before_moving_the_head_leaves_a_sound_log(tmp_path):
    write(tmp_path)
    head = (tmp_path / HEAD).read_bytes()
    write(tmp_path, 1)
    (tmp_path / HEAD).write_bytes(head)
    assert faults(tmp_path) == []
    assert write(tmp_path, 1)[0].number == 7
    assert faults(tmp_path) == []


def test_a_power_cut_loses_no_entry_that_was_written(tmp_path, monkeypatch):
    """What is on the disk after one: each file as it was when it was last synced."""
    synced = {}

    def sync(descriptor):
        for file in tmp_path.iterdir():
            if os.path.samestat(file.stat(), os.fstat(descriptor)):
                synced[file] = file.read_bytes()

    monkeypatch.setattr(os, "fsync", sync)
    with closing(AuditLog(tmp_path)) as log:
        last = [log.append("reply") for _ in range(5)][-1]
        on_disk = dict(synced)
    for name in (LOG, HEAD):
        (tmp_path / name).write_bytes(on_disk[tmp_path / name])
    assert faults(tmp_path, last.hash) == []
    assert write(tmp_path, 1)[0].number == 6
    assert faults(tmp_path, last.hash) == []


def test_a_full_disk_raises_and_leaves_no_half_entry(tmp_path, monkeypatch):
    write(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no room"):
        patch.setattr(os, "write", lambda file, data, real=os.write: real(file, data[:9]))
        write(tmp_path)
    write(tmp_path)
    assert faults(tmp_path) == []


def test_a_newer_format_is_refused(tmp_path):
    write(tmp_path)
    (tmp_path / HEAD).write_bytes(b"2" + (tmp_path / HEAD).read_bytes()[1:])
    with pytest.raises(SettingsError, match="format 2"):
        write(tmp_path)


def test_processes_and_threads_append_at_once(tmp_path):
    script = (
        "import sys, pathlib, fedfit_client.privacy.audit as a\n"
        "log = a.AuditLog(pathlib.Path(sys.argv[1]))"
        "\nprint(flush=True); input()\nfor _ in range(500): log.append('reply')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as other,
        closing(AuditLog(tmp_path)) as log,
        ThreadPoolExecutor(4) as threads,
    ):
        other.stdout.readline()
        appended = threads.map(log.append, ["reply"] * 500)
        other.communicate(b"\n")
        list(appended)
    assert [entry["n"] for entry in Verification(tmp_path)] == list(range(1, 1001))
    assert faults(tmp_path) == []


def test_the_command_shows_entries_as_text_and_fails_on_an_edit(tmp_path):
    write(tmp_path, note="\x1b[2J\u202e")
    command = ["site", "audit", "--state", str(tmp_path), "--study", "s3"]
    shown = CliRunner().invoke(app, command)
    assert shown.exit_code == 0
    assert "Verified 5 entries" in shown.output
    assert "s3" in shown.output and "s2" not in shown.output
    assert not {"\x1b", "\u202e"} & set(shown.output)

    (tmp_path / LOG).write_bytes((tmp_path / LOG).read_bytes().replace(b'"s1"', b'"s9"'))
    failed = CliRunner().invoke(app, command)
    assert failed.exit_code == 1
    assert "line 2 was changed" in failed.output
