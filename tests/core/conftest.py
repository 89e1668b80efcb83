import pytest
from folder_disk import FolderDisk


@pytest.fixture
def disk(tmp_path):
    with FolderDisk(tmp_path) as opened:
        yield opened
