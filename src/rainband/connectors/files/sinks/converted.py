"""The base of every sink whose format cannot be appended to.

Rows are staged in a hidden file, and converted at the commit. Later commits create part files
beside the first.
"""

import glob
from abc import abstractmethod
from collections.abc import Collection
from contextlib import closing, suppress
from typing import IO, Any

from rainband.connectors.files.sinks.atomic import Replacements
from rainband.connectors.files.sinks.file_sink import FileSink, WriteOffset
from rainband.flow.sink import Parcel, Writing
from rainband.fs import Location, ReadableFile, open_to_read


class ConvertingSink(FileSink):
    """A commit may write several files. It is repeated for as long as the staged file exists."""

    def open(self, writing: Writing) -> Any:
        self._may_have_leftovers = True
        return super().open(writing)

    def write(self, parcel: Parcel) -> Any:
        position = super().write(parcel)
        is_streaming = self._writing.is_endless and not self._writing.replaces
        return self.finish(position) if is_streaming else position

    @abstractmethod
    def _convert(self, staged: IO[bytes], offset: WriteOffset, files: Replacements) -> None:
        """Write the `files`. Store the offset's label in them, to show that it was committed."""

    @abstractmethod
    def _read_label(self, file: ReadableFile) -> str | None: ...

    def _folders(self) -> list[Location]:
        """Return the folders that may hold the output's files."""
        return [self._path.parent]

    def _stages_rows(self) -> bool:
        return True

    def _commit(self, offset: WriteOffset) -> None:
        staged = self._output.hidden_path(offset)
        if offset.written[0] or self._replaces_output(offset):
            with closing(Replacements(self._writing.id, self._path)) as files:
                for folder in self._folders() if self._may_have_leftovers else ():
                    files.remove_leftovers(folder)
                self._may_have_leftovers = False
                with open_to_read(staged) as file, file.on_disk() as rows:
                    self._convert(rows, offset, files)
                if not staged.exists():  # This process hung, and its files may be out of date.
                    raise self._output.gone_error(offset)
                files.commit()
            if self._replaces_output(offset):
                self._remove_stale_files(files.hidden)
        staged.unlink(missing_ok=True)

    def _remove_stale_files(self, written: Collection[Location]) -> None:
        """Remove what is left of the output that was just replaced."""
        own_prefix = f"{self._path.stem}.part-{self._writing.id[:8]}-"
        for path in self._output_files():
            is_later_part = path.name.startswith(own_prefix) and not self._writing.replaces
            if path in written or is_later_part:
                continue
            # Another program's file could have the first file's name, but not a part's.
            if path.name != self._path.name or self._label_in(path):
                path.unlink(missing_ok=True)

    def _output_files(self) -> list[Location]:
        """Return the first file and the parts, whichever state wrote them."""
        stem, suffix = glob.escape(self._path.stem), glob.escape(self._path.suffix)
        patterns = stem + suffix, f"{stem}.part-{'[0-9a-f]' * 8}-{'[0-9]' * 8}{suffix}"
        return [path for folder in self._folders() for p in patterns for path in folder.glob(p)]

    def _committed_files(self, offset: WriteOffset) -> list[Location]:
        paths = (self._destination(offset, folder) for folder in self._folders())
        return [path for path in paths if path.exists()]

    def _is_committed(self, offset: WriteOffset) -> bool:
        return self._label(offset) in map(self._label_in, self._committed_files(offset))

    def _has_moved_to(self, offset: WriteOffset) -> bool:
        if offset.target in self._earlier:
            return False
        # A run with no rows leaves no file, so any file by this state identifies the output.
        labels = (self._label_in(path) or "" for path in self._output_files())
        return self._output.hidden_path(offset).exists() or any(
            label.startswith(f"{self._writing.id}.") for label in labels
        )

    def _next_generation(self, offset: WriteOffset) -> WriteOffset:
        return WriteOffset(offset.target, offset.generation + 1, is_hidden=True)

    def _replaces_output(self, offset: WriteOffset) -> bool:
        return self._writing.replaces or not (offset.generation or self._writing.is_endless)

    def _destination(self, offset: WriteOffset, folder: Location) -> Location:
        path = folder / self._path.name
        if self._replaces_output(offset):
            return path
        return path.with_stem(f"{path.stem}.part-{self._writing.id[:8]}-{offset.generation:08}")

    def _label(self, offset: WriteOffset) -> str:
        return f"{self._writing.id}.{offset.generation}"

    def _label_in(self, path: Location) -> str | None:
        with suppress(OSError), open_to_read(path) as file:
            return self._read_label(file)
        return None
