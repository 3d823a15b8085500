import errno

import pytest

from fitonce import InputError
from fitonce.storage.atomic import replacing


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "model"
    target.write_text("old")

    def fill_the_disk():
        with replacing(target) as draft:
            draft.write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match=r"Cannot write .*model: No space left"):
        fill_the_disk()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


def test_a_write_appears_whole_and_keeps_the_old_permissions(tmp_path):
    target = tmp_path / "model"
    target.write_text("old")
    target.chmod(0o600)
    with replacing(target) as draft:
        draft.write_text("new")
        assert target.read_text() == "old"
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)
