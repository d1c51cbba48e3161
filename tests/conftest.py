import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from rainband.connectors.hdfs import locate
from servers import LISTEN_TOKEN

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

os.environ["RAINBAND_LISTEN_TOKEN"] = LISTEN_TOKEN

# .ci/run spares this process its waits for the disk. Commands keep theirs, for kills to fall in.
if "eatmydata" in os.environ.get("LD_PRELOAD", ""):
    del os.environ["LD_PRELOAD"]


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets. Tests that use it are marked `real_data`."""
    return Path(os.environ["RAINBAND_DATA"]).resolve(strict=True)


@pytest.fixture
def hdfs():
    """A fresh folder on HDFS, as an `HdfsPath`. Tests that use it are marked `hadoop`."""
    folder = locate(os.environ["RAINBAND_HDFS"]) / "tests" / secrets.token_hex(6)
    folder.mkdir(parents=True)
    yield folder
    folder.rmtree()


@pytest.fixture
def s3():
    """A fresh folder on the S3 server. Tests that use it are marked `servers`."""
    return locate(os.environ["RAINBAND_S3"]) / secrets.token_hex(6)


@pytest.fixture
def rainband(tmp_path):
    """Runs the real command in a scratch folder."""

    def run(*args, status=0, stdin=None):
        command = [sys.executable, "-m", "rainband", *map(str, args)]
        done = subprocess.run(
            command, cwd=tmp_path, input=stdin or "", capture_output=True, encoding="utf-8"
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
