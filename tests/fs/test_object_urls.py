"""Nothing here contacts a store."""

import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from rainband import UsageError
from rainband.fs import locate


def test_a_url_is_a_path():
    path = locate("S3A://bucket/a b//c.tar.gz")
    assert (path.name, path.stem, path.suffixes) == ("c.tar.gz", "c.tar", [".tar", ".gz"])
    assert str(path.with_suffix(".csv").resolve()) == "s3://bucket/a b//c.tar.csv"
    assert str(locate("s3://bucket/") / "a") == "s3://bucket/a"


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("s3://key:secret@bucket/a.csv", "takes no credentials"),
        ("s3://key:secret/more@bucket/a.csv", "takes no credentials"),
        ("s3://bucket/a.csv?X-Amz-Signature=secret", "no query"),
        ("az://container/a.csv?sp=r&sig=secret", "no query"),
        ("s3://secret:9000/bucket/a.csv", "Name only the bucket"),
        ("gs:///a.csv", "Name only the bucket"),
        (Path("s3://bucket/a.csv"), "two slashes"),
    ],
)
def test_a_mistaken_url_is_explained_and_not_repeated(name, advice):
    with pytest.raises(UsageError, match=advice) as caught:
        locate(name)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "package", "extra"),
    [
        ("s3://bucket/a", "s3fs", "s3"),
        ("gs://bucket/a", "gcsfs", "gcs"),
        ("abfss://container@account.dfs.core.windows.net/a", "adlfs", "azure"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, url, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "rainband.fs.objects.s3", raising=False)
    with pytest.raises(UsageError, match=rf"pip install 'rainband\[{extra}\]'"):
        locate(url)


def test_a_lack_of_memory_is_not_blamed_on_the_credentials(monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.__init__", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        locate("s3://bucket/a").write_bytes(b"row")
