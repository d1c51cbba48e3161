"""Downloads jars from Maven Central into the user's cache folder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rainband-servers"
SMALL_JVM = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"
_COPY = f"{_PLUGIN}:copy-dependencies"


def fetch_jars(folder: Path, *artifacts: str) -> None:
    """Fill `folder`, unless it exists, with each "group:name:version" and all that it needs."""
    if folder.exists():
        return
    dependencies = "".join(
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
        "</dependency>".format(*artifact.split(":"))
        for artifact in artifacts
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        Path(scratch, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId>"
            "<artifactId>jars</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        _maven(scratch, _COPY, "-DincludeScope=runtime", "-DoutputDirectory=jars")
        Path(scratch, "jars").rename(folder)


def fetch_archive(folder: Path, artifact: str) -> None:
    """Fill `folder`, unless it exists, from the archive "group:name:version:type:classifier"."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        _maven(scratch, f"{_PLUGIN}:copy", f"-Dartifact={artifact}", "-DoutputDirectory=.")
        (archive,) = Path(scratch).iterdir()
        Path(scratch, "files").mkdir()
        subprocess.run(["tar", "-xf", archive, "-C", "files"], cwd=scratch, check=True)
        Path(scratch, "files").rename(folder)


def _maven(folder: str, *arguments: str) -> None:
    # Even a quiet Maven prints colour codes, which would spoil the output of the user's command.
    subprocess.run(["mvn", "-B", "-q", *arguments], cwd=folder, stdout=sys.stderr, check=True)
