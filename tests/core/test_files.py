from pathlib import Path

import pytest

from segrecord.core.errors import UsageError
from segrecord.core.files import local_path


@pytest.mark.parametrize("url", ["obs://bucket/out", "S3://bucket", "https://example.org/a", "git+ssh://a/b"])
@pytest.mark.parametrize("kind", [str, Path])
def test_a_url_is_no_path(url, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="is a URL"):
        local_path(kind(url))


def test_a_folder_may_have_a_colon_in_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "obs:").mkdir()
    for path in ("obs:/bucket", "./s3://bucket", "run-12:30", "a/b://c"):
        assert local_path(path) == Path(path)
    with pytest.raises(UsageError, match="is a URL"):
        local_path("obs://bucket")
