"""Reads a source as a flow would, and collects its records."""

from contextlib import closing

from rainband.connectors import Reading
from tests.connectors.contract import records_of, stored


class Reader:
    def __init__(self, source, position=None, length=1000):
        self.source, self.position, self.rejected = source, position, []
        self.chunks = source.read(Reading(stored(position), length))

    def step(self):
        """Return the next chunk's records."""
        return self._records(next(self.chunks))

    def rest(self):
        return [record for chunk in self.chunks for record in self._records(chunk)]

    def poll(self, times=300):
        """Return all that an unbounded source has, polling often enough to trigger a scan."""
        return [record for _ in range(times) for record in self.step()]

    def close(self):
        self.chunks.close()

    def _records(self, chunk):
        self.position = chunk.position
        return records_of(self.source, chunk, lambda *rejection: self.rejected.append(rejection))


def read(source, position=None, length=1000):
    """Return a closed `Reader`, with its `records`."""
    with closing(Reader(source, position, length)) as reader:
        reader.records = reader.poll() if source.is_endless else reader.rest()
    return reader


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode())
