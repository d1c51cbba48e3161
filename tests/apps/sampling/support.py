import json
import signal
import subprocess
from contextlib import contextmanager

from rainband.apps.sampling import Sampler
from tests.engines.support import RAINBAND, wait_until


def lines_of(name, count):
    return [f"{name} {n}" for n in range(count)]


def write(path, lines, mode="w"):
    with path.open(mode) as file:
        file.writelines(f"{line}\n" for line in lines)


def expected(sources, size, seed=7):
    """What the plain class draws from inputs that are numbered in this order."""
    sampler = Sampler(size, seed=seed)
    for number, rows in enumerate(sources):
        sampler.add(rows, source=str(number))
    return sampler.samples()[0].rows


class Running:
    """The real command, on input that does not end."""

    def __init__(self, process, folder):
        self.process, self._folder = process, folder

    def answer_when(self, holds, *args):
        def ask():
            assert self.process.poll() is None, self.process.stderr.read()
            call = [*RAINBAND, "call", "--storm=", "sample", *args]
            done = subprocess.run(call, cwd=self._folder, capture_output=True)
            return not done.returncode and holds(answer := json.loads(done.stdout)) and answer

        return wait_until(ask, "the sample", secs=60)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait(60) == 130, self.process.stderr.read()
        return self.process.stdout.read().splitlines()


@contextmanager
def running(folder, *args):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*RAINBAND, "sample", *map(str, args)]
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        try:
            yield Running(process, folder)
        finally:
            process.kill()
