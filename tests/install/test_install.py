"""Installs Rainband as a user does, in new environments outside the clone, and tries it there."""

import os
import re
import signal
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.brokers import wait_until

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"benchmarks", "dev"})
TRY_EXTRAS = Path(__file__).with_name("extras.py")
PYTHONS = os.environ.get("RAINBAND_PYTHONS", "").split() or [sys.executable]
"""The oldest comes first."""


class Environment:
    """A virtual environment, and a folder to work in."""

    def __init__(self, python, folder):
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.folder = folder
        self.variables = {key: it for key, it in os.environ.items() if not key.startswith("PYTHON")}
        self.variables["PATH"] = os.pathsep.join([str(folder / "venv/bin"), os.environ["PATH"]])

    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.variables, **pipes)

    def run(self, *command, status=0):
        with self.start(*command) as process:
            said, _ = process.communicate()
        assert process.returncode == status, said
        return said

    def install(self, *requirements):
        self.run("pip", "install", "--no-compile", *requirements)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The source archive, and the wheel that is made from it."""
    tools = Environment(sys.executable, folder := tmp_path_factory.mktemp("build"))
    tools.install("build")
    tools.run("python", "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_the_archive_has_the_project_and_the_wheel_the_package_alone(built):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    files = set(subprocess.check_output(listing, cwd=ROOT, text=True).splitlines())
    with tarfile.open(built[0]) as archive, zipfile.ZipFile(built[1]) as wheel:
        assert {name.partition("/")[2] for name in archive.getnames()} == files | {"PKG-INFO"}
        shipped = {f"src/{name}" for name in wheel.namelist() if ".dist-info/" not in name}
        assert shipped == {name for name in files if name.startswith("src/")}
        assert any(name.endswith("licenses/LICENSE") for name in wheel.namelist())


@pytest.mark.parametrize("python", PYTHONS)
def test_from_the_wheel_with_each_extra_added_as_its_error_says(python, built, tmp_path):
    (environment := Environment(python, tmp_path)).install(built[1])
    try_the_demo(environment)
    said = try_beside_servers(environment, EXTRAS, status=len(EXTRAS))
    advice = re.findall(r"pip install '(.+?)'", said)
    assert advice == [f"rainband[{extra}]" for extra in EXTRAS]
    environment.install(*advice)
    try_the_extras(environment)


@pytest.mark.parametrize("python", PYTHONS)
def test_from_git(python, tmp_path):
    (environment := Environment(python, tmp_path)).install(f"git+{ROOT.as_uri()}")
    try_the_demo(environment)


def test_with_the_oldest_dependencies_that_are_allowed(built, tmp_path):
    def oldest(requirements):
        return [each.replace(">=", "==", 1) for each in requirements]

    environment = Environment(PYTHONS[0], tmp_path)
    environment.install(built[1], *oldest(PROJECT["dependencies"]))
    try_the_demo(environment)
    # Apart from those, since an extra's package may need a later NumPy.
    extras = [each for extra in EXTRAS for each in PROJECT["optional-dependencies"][extra]]
    environment.install(*oldest(extras))
    try_the_extras(environment)


def try_the_demo(environment):
    assert environment.run("rainband", "--version").endswith(f" {PROJECT['version']}\n")
    said = environment.run("rainband", "stories", "--demo", "--out=rows.parquet", "--report=a.html")
    assert "vessany" in said
    assert "Warning" not in said

    with environment.start("rainband", "stories", "--demo", "--serve", "--ui-address=0") as job:
        try:
            address = next(line for line in job.stdout if "dashboard is at" in line).split()[-1]
            said = next(line for line in job.stdout if "the token in " in line)
            token = Path(said.partition("the token in ")[2].strip()).read_text()
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as browser:
                files = re.findall(r'(?:src|href)="([^"#]+)"', browser.get("/").text)
                assert {browser.get(file).status_code for file in files} == {200}
                browser.headers["Authorization"] = f"Bearer {token}"
                wait_until(lambda: "vessany" in browser.get("/api/panels/stories").text)
        finally:
            job.send_signal(signal.SIGINT)
        assert "Traceback" not in job.stdout.read()


def try_the_extras(environment):
    environment.run("python", TRY_EXTRAS, "semantic")  # Its model is beyond the servers' network.
    try_beside_servers(environment, [extra for extra in EXTRAS if extra != "semantic"])


def try_beside_servers(environment, extras, status=0):
    servers = ["env", f"PYTHONPATH={ROOT}"]
    for name in "postgres", "s3", "registry", "brokers":
        servers += [sys.executable, "-m", f"servers.{name}"]
    trial = ["env", "-u", "PYTHONPATH", "python", TRY_EXTRAS, *extras]
    return environment.run(*servers, *trial, status=status)
