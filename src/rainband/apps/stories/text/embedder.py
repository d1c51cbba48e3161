"""Text to an embedding: a vector that is close to those of texts with the same meaning."""

import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.text.tokenizer import unescape
from rainband.core.errors import UsageError
from rainband.core.extras import requires_extra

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
    with requires_extra("semantic"):
        from huggingface_hub import hf_hub_download

    # The cache comes first, so that a later run needs no network and gets the same model.
    for is_cached in (True, False):
        with suppress(OSError, ValueError):
            return Path(hf_hub_download(repository, name, local_files_only=is_cached))
    return None


Embeddings = NDArray[np.int8]
"""A row for each post."""

EMBEDDING_NORM = 127
"""Embeddings are whole numbers at this length, so that their products are exact in any order."""
MAX_TOKENS = 64
"""A longer post is embedded by its beginning."""
LEGIBLE_SHARE = 1 / 3
"""A model can read a text if this share of its letters, by bytes, is in long tokens."""
LONG_TOKEN_BYTES = 4

_LINK_OR_MENTION = re.compile(r"(?:https?://|www\.)\S*|(?:\bRT )?@[\w.@-]+:?", re.I | re.ASCII)
_HASHTAG = re.compile(r"#(\w+)")
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|_")


class Embedder:
    """Runs a sentence model on ONNX Runtime.

    Args:
        model: A folder, or the name of a model on Hugging Face.
        threads: How many texts it works on at once. Results never differ.
    """

    def __init__(self, model: str, threads: int = 1) -> None:
        with requires_extra("semantic"):  # Before anything is downloaded.
            import onnxruntime
            import tokenizers

        files, self._threads = find_model(model), threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Cores share out the posts, never the terms of a sum.
        options.log_severity_level = 4
        try:
            self.digest = files.digest()
            tokenizer = tokenizers.Tokenizer.from_file(str(files.tokenizer))
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                files.network, options, providers=["CPUExecutionProvider"]
            )
            self._inputs = {each.name for each in self._session.get_inputs()}
            self.dimensions = len(self._pooled("a trial " * MAX_TOKENS))
        except Exception as error:  # ONNX Runtime's errors have no narrower class in common.
            reason = str(error).partition("\n")[0].rstrip(".")
            raise UsageError(f"{model} is not a usable sentence model: {reason}.") from error

    def embed(self, texts: Sequence[str]) -> Embeddings:
        """A text that the model cannot read gets zeros."""
        wordings = list(map(_clean_text, texts))
        distinct = list(dict.fromkeys(wordings))  # Reposts are many, and the model is slow.
        with ThreadPoolExecutor(self._threads) as pool:
            known = dict(zip(distinct, pool.map(self._embed_alone, distinct), strict=True))
        return np.array([known[each] for each in wordings], np.int8).reshape(-1, self.dimensions)

    def _embed_alone(self, text: str) -> Embeddings:
        """Never in a batch: a quantised network scales its numbers to fit all of a batch."""
        vector = self._pooled(text) if self._can_read(text) else np.zeros(self.dimensions)
        length = np.sqrt(np.sum(vector**2)) or 1.0
        return np.asarray(np.rint(EMBEDDING_NORM * vector / length), np.int8)

    def _can_read(self, text: str) -> bool:
        """A language that it does not know falls into crumbs, and all such texts look alike."""
        encoding = self._tokenizer.encode(text, truncation=None)
        tokens = self._tokenizer.decode_tokens(encoding, skip_special_tokens=True)
        legible = sum(size for size in map(_letter_bytes, tokens) if size >= LONG_TOKEN_BYTES)
        return legible > LEGIBLE_SHARE * _letter_bytes(text)

    def _pooled(self, text: str) -> NDArray[np.float64]:
        """The sum of the vectors of its tokens."""
        tokens = np.array([self._tokenizer.encode(text).ids], np.int64)
        offered = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        inputs = {name: array for name, array in offered.items() if name in self._inputs}
        (vectors,) = self._session.run(None, inputs)[0]
        return np.asarray(np.atleast_2d(vectors).sum(axis=0, dtype=np.float64))


def _clean_text(text: str) -> str:
    """The text as a model knows language: no links or mentions, and hashtags as words."""
    text = _LINK_OR_MENTION.sub(" ", unescape(text))
    text = _HASHTAG.sub(lambda tag: " " + _BETWEEN_WORDS.sub(" ", tag[1]), text)
    return " ".join(text.encode(errors="ignore").decode().split())  # Half an emoji is no UTF-8.


def _letter_bytes(text: str) -> int:
    """Bytes are fairer than letters to scripts whose words are short."""
    return len("".join(filter(str.isalpha, text)).encode())
