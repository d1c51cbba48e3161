"""Finds the files of a sentence model, in a folder or on Hugging Face."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rainband.core.errors import UsageError
from rainband.core.extras import needing

_TOKENIZER = "tokenizer.json"
_NETWORKS = ["onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx"]
"""Best first: a quantised network is twice as fast."""


class ModelFiles(NamedTuple):
    tokenizer: Path
    network: Path

    def digest(self) -> str:
        """The same for the same content, wherever the files are."""
        whole = hashlib.sha256()
        for path in self:
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()[:16]


def find_model(name: str) -> ModelFiles:
    """Look in the folder of this name if there is one, and otherwise on Hugging Face."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        fetch = partial(_from_folder, folder)
        complaint = f"The folder {name} needs {_TOKENIZER} and model.onnx or onnx/model.onnx."
    else:
        fetch = partial(_from_hub, name)
        complaint = (
            f"The model {name!r} is no folder, and Hugging Face gave no {_TOKENIZER} and ONNX "
            "file for it: check the name and the connection."
        )
    return ModelFiles(*(_first_of(each, fetch, complaint) for each in ([_TOKENIZER], _NETWORKS)))


def _first_of(names: Sequence[str], fetch: Callable[[str], Path | None], complaint: str) -> Path:
    for name in names:
        if path := fetch(name):
            return path
    raise UsageError(complaint)


def _from_folder(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None


def _from_hub(repository: str, name: str) -> Path | None:
    with needing("semantic"):
        from huggingface_hub import hf_hub_download

    # The cache comes first, so that a later run needs no network and gets the same model.
    for is_cached in (True, False):
        with suppress(OSError, ValueError):
            return Path(hf_hub_download(repository, name, local_files_only=is_cached))
    return None
