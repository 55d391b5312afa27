"""Reading the audit log backwards, and adding it up as it grows."""

import shutil
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from fedfit_client.privacy import history
from fedfit_client.privacy.audit import LOG, AuditLog, Verification
from fedfit_client.privacy.steward import steward

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0" / "north" / "state"


@settings(derandomize=True, deadline=None)
@given(st.text("ab\n", max_size=60), st.integers(1, 20))
def test_backwards_gives_the_lines_that_forwards_does(tmp_path_factory, text, block):
    folder = tmp_path_factory.getbasetemp()
    (folder / LOG).write_text(text)
    lines = text.encode().splitlines(keepends=True)
    expected = [(len(b"".join(lines[:index])), line) for index, line in enumerate(lines)][::-1]
    usual, history.BLOCK_BYTES = history.BLOCK_BYTES, block
    try:
        assert list(history.backwards(folder)) == expected
        for index, (offset, _) in enumerate(expected, 1):
            assert list(history.backwards(folder, offset)) == expected[index:]
    finally:
        history.BLOCK_BYTES = usual


def test_releases_follow_an_upgrade_new_entries_and_a_restored_log(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "state")
    releases, backup = history.Releases(folder), (folder / LOG).read_bytes()
    old = [entry for entry in Verification(folder) if entry["event"] == "reply"]
    first_id = old[-1]["approval"]
    sent = sum(entry["bytes"] for entry in old if entry["approval"] == first_id)
    with steward(folder) as record, closing(AuditLog(folder)) as audit:
        id = record.approvals.find(first_id).proposal.short_id
        assert id != first_id and releases.by_study(record.approvals)[id].bytes == sent
        for approval in (id, "forgotten"):
            audit.append("reply", approval=approval, study="run", bytes=7, covered=True)
        found = releases.by_study(record.approvals)
        assert (found[id].bytes, found[id].covered, found["forgotten"].bytes) == (sent + 7, 1, 7)
        (folder / LOG).write_bytes(backup)
        assert releases.by_study(record.approvals)[id].bytes == sent
