import pytest

from gmh_jax.errors import InputError
from gmh_jax.output.destination import Destination, check_destination

pytestmark = pytest.mark.usefixtures("permissive_umask")


@pytest.mark.parametrize(
    ("existing_mode", "is_private", "expected_mode"),
    [(None, False, 0o644), (None, True, 0o600), (0o640, False, 0o640), (0o644, True, 0o600)],
)
def test_write_text_never_widens_permissions(tmp_path, existing_mode, is_private, expected_mode):
    path = tmp_path / "new.svg"
    if existing_mode:
        path.touch(existing_mode)
    Destination(path, is_private).write_text("text")
    assert path.stat().st_mode & 0o777 == expected_mode
    assert [file.read_text() for file in tmp_path.iterdir()] == ["text"]


def test_check_destination_requires_overwrite_for_existing_content(tmp_path):
    path = tmp_path / "new.svg"
    path.write_text("text")
    with pytest.raises(InputError, match=r"out='.*new\.svg' exists.* overwrite=True"):
        check_destination(path, [".svg"], overwrite=False)
    assert check_destination(path, [".svg"], overwrite=True) == Destination(path)
