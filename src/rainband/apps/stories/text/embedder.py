"""Sentence embeddings: loads an ONNX model from a folder or from Hugging Face, and runs it."""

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

Embeddings = NDArray[np.int8]
"""One row per post."""
EMBEDDING_NORM = 127
"""Embeddings are integers scaled to this norm, so that dot products are exact in any order."""
MAX_TOKENS = 64
"""A longer post is truncated."""
LEGIBLE_SHARE = 1 / 3
"""A text counts as readable by the model if this share of its letter bytes is in long tokens."""
LONG_TOKEN_BYTES = 4
_LINK_OR_MENTION = re.compile(r"(?:https?://|www\.)\S*|(?:\bRT )?@[\w.@-]+:?", re.I | re.ASCII)
_HASHTAG = re.compile(r"#(\w+)")
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|_")
_TOKENIZER = "tokenizer.json"
_NETWORKS = ["onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx"]
"""In order of preference: a quantised network is twice as fast."""


class Embedder:
    """Runs a sentence model on ONNX Runtime.

    Args:
        model: A folder, or the name of a model on Hugging Face.
        threads: The number of texts embedded in parallel. Does not affect the results.
    """

    def __init__(self, model: str, threads: int = 1) -> None:
        with requires_extra("semantic"):  # Before anything is downloaded.
            import onnxruntime
            import tokenizers

        files, self._threads = find_model(model), threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Threads split the posts, never a sum's terms.
        options.log_severity_level = 4
        try:
            self.digest = files.digest()
            tokenizer = tokenizers.Tokenizer.from_file(str(files.tokenizer))
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                files.network, options, providers=["CPUExecutionProvider"]
            )
            self._inputs = {node.name for node in self._session.get_inputs()}
            self.dimensions = len(self._sum_token_vectors("a trial " * MAX_TOKENS))
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            reason = str(error).partition("\n")[0].rstrip(".")
            raise UsageError(f"{model} is not a usable sentence model: {reason}.") from error

    def embed(self, texts: Sequence[str]) -> Embeddings:
        """Return an embedding of each text, or zeros for a text that the model cannot read."""
        cleaned = list(map(_clean_text, texts))
        distinct = list(dict.fromkeys(cleaned))  # Reposts are common, and the model is slow.
        with ThreadPoolExecutor(self._threads) as pool:
            embeddings = dict(zip(distinct, pool.map(self._embed_alone, distinct), strict=True))
        return np.array([embeddings[text] for text in cleaned], np.int8).reshape(
            -1, self.dimensions
        )

    def _embed_alone(self, text: str) -> Embeddings:
        """Never batched: a quantised network's scaling depends on every text in the batch."""
        vector = (
            self._sum_token_vectors(text) if self._can_read(text) else np.zeros(self.dimensions)
        )
        length = np.sqrt(np.sum(vector**2)) or 1.0
        return np.asarray(np.rint(EMBEDDING_NORM * vector / length), np.int8)

    def _can_read(self, text: str) -> bool:
        """An unknown language splits into tiny tokens, and all such texts get similar vectors."""
        encoding = self._tokenizer.encode(text, truncation=None)
        tokens = self._tokenizer.decode_tokens(encoding, skip_special_tokens=True)
        legible = sum(size for size in map(_letter_bytes, tokens) if size >= LONG_TOKEN_BYTES)
        return legible > LEGIBLE_SHARE * _letter_bytes(text)

    def _sum_token_vectors(self, text: str) -> NDArray[np.float64]:
        tokens = np.array([self._tokenizer.encode(text).ids], np.int64)
        available = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        inputs = {name: array for name, array in available.items() if name in self._inputs}
        (vectors,) = self._session.run(None, inputs)[0]
        return np.asarray(np.atleast_2d(vectors).sum(axis=0, dtype=np.float64))


def _clean_text(text: str) -> str:
    """Remove links and mentions and split hashtags into words, as in the model's training text."""
    text = _LINK_OR_MENTION.sub(" ", unescape(text))
    text = _HASHTAG.sub(lambda tag: " " + _BETWEEN_WORDS.sub(" ", tag[1]), text)
    return " ".join(text.encode(errors="ignore").decode().split())  # Drops lone surrogates.


def _letter_bytes(text: str) -> int:
    """Count bytes, not letters, to be fair to scripts whose words have few letters."""
    return len("".join(filter(str.isalpha, text)).encode())


class ModelFiles(NamedTuple):
    tokenizer: Path
    network: Path

    def digest(self) -> str:
        """Return a hash of the files' content, which does not depend on their location."""
        combined = hashlib.sha256()
        for path in self:
            with path.open("rb") as file:
                combined.update(hashlib.file_digest(file, "sha256").digest())
        return combined.hexdigest()[:16]


def find_model(name: str) -> ModelFiles:
    """Locate a model in the folder `name` if that exists, and otherwise on Hugging Face."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        fetch = partial(_from_folder, folder)
        message = f"The folder {name} needs {_TOKENIZER} and model.onnx or onnx/model.onnx."
    else:
        fetch = partial(_from_hub, name)
        message = (
            f"The model {name!r} is no folder, and Hugging Face gave no {_TOKENIZER} and ONNX "
            "file for it: check the name and the connection."
        )
    return ModelFiles(*(_first_of(names, fetch, message) for names in ([_TOKENIZER], _NETWORKS)))


def _first_of(names: Sequence[str], fetch: Callable[[str], Path | None], message: str) -> Path:
    for name in names:
        if path := fetch(name):
            return path
    raise UsageError(message)


def _from_folder(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None


def _from_hub(repository: str, name: str) -> Path | None:
    with requires_extra("semantic"):
        from huggingface_hub import hf_hub_download

    # Try the cache first, so that later runs need no network and get the same model.
    for is_cached in (True, False):
        with suppress(OSError, ValueError):
            return Path(hf_hub_download(repository, name, local_files_only=is_cached))
    return None
