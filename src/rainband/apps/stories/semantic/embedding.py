"""Text to an embedding: a vector that is close to those of texts with the same meaning."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.semantic.model_files import find_model
from rainband.apps.stories.words.terms import decode
from rainband.core.errors import UsageError
from rainband.core.extras import needing

Embeddings = NDArray[np.int8]
"""A row for each post."""

LENGTH = 127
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
        with needing("semantic"):  # Before anything is downloaded.
            import onnxruntime
            import tokenizers

        files, self._threads = find_model(model), threads
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Cores share out the posts, never the terms of a sum.
        options.log_severity_level = 4
        try:
            self.identity = files.digest()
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
        wordings = list(map(_prose, texts))
        distinct = list(dict.fromkeys(wordings))  # Reposts are many, and the model is slow.
        with ThreadPoolExecutor(self._threads) as pool:
            known = dict(zip(distinct, pool.map(self._embed_alone, distinct), strict=True))
        return np.array([known[each] for each in wordings], np.int8).reshape(-1, self.dimensions)

    def _embed_alone(self, text: str) -> Embeddings:
        """Never in a batch: a quantised network scales its numbers to fit all of a batch."""
        vector = self._pooled(text) if self._can_read(text) else np.zeros(self.dimensions)
        length = np.sqrt(np.sum(vector**2)) or 1.0
        return np.asarray(np.rint(LENGTH * vector / length), np.int8)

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


def _prose(text: str) -> str:
    """The text as a model knows language: no links or mentions, and hashtags as words."""
    text = _LINK_OR_MENTION.sub(" ", decode(text))
    text = _HASHTAG.sub(lambda tag: " " + _BETWEEN_WORDS.sub(" ", tag[1]), text)
    return " ".join(text.encode(errors="ignore").decode().split())  # Half an emoji is no UTF-8.


def _letter_bytes(text: str) -> int:
    """Bytes are fairer than letters to scripts whose words are short."""
    return len("".join(filter(str.isalpha, text)).encode())
