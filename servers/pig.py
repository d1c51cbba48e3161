"""Apache Pig in local mode, as an independent check of results. It needs Java 17 and Maven.

`python -m servers.pig` fetches it, which cannot be done from inside the servers' network.
"""

from pathlib import Path

from servers.maven import CACHE, fetch_jars

_VERSION = "0.18.0"
_ARTIFACTS = (
    f"org.apache.pig:pig:{_VERSION}",
    "org.apache.hadoop:hadoop-client:3.5.0",
    "commons-collections:commons-collections:3.2.2",  # Pig expects Hadoop to bring it.
)
_JARS = CACHE / f"pig-{_VERSION}"


def fetch() -> None:
    fetch_jars(_JARS, *_ARTIFACTS)


def pig_command(script: Path, scratch: Path, **parameters: object) -> list[str]:
    fetch()
    folders = [
        f"-D{name}={scratch}" for name in ("hadoop.tmp.dir", "pig.temp.dir", "java.io.tmpdir")
    ]
    given = [word for name, value in parameters.items() for word in ("-p", f"{name}={value}")]
    main = ["org.apache.pig.Main", "-x", "local", "-l", str(scratch), *given, str(script)]
    return ["java", "-Xmx1g", *folders, "-cp", f"{_JARS}/*", *main]


if __name__ == "__main__":
    fetch()
