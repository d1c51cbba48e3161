"""A sentence model that needs no download: a random vector for each word, shared by synonyms.

Like a real quantised model, it rounds to a scale that depends on all the texts of a batch.
"""

import json

import numpy as np

from tests.apps.stories.streams import WORDS

SYNONYMS = {"blaze": "fire", "port": "harbour", "depot": "warehouse", "grows": "spreads"}
_VOCABULARY = ["[UNK]", *SYNONYMS.values(), *SYNONYMS, *WORDS[:600]]
_FLOAT, _INT64 = 1, 7


def write_model(folder, seed=0, dimensions=96):
    table = np.random.default_rng(seed).normal(0.3, size=(len(_VOCABULARY), dimensions))
    for word, meaning in SYNONYMS.items():
        table[_VOCABULARY.index(word)] = table[_VOCABULARY.index(meaning)]
    numbers = {word: number for number, word in enumerate(_VOCABULARY)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": numbers, "unk_token": "[UNK]"},
    }
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "model.onnx").write_bytes(_network(table.astype("<f4")))
    return folder


# The numbers below are those of the fields in onnx.proto.


def _network(table):
    rounded = ["rounded", "scale", "zero"]
    nodes = [
        {1: ["table", "input_ids"], 2: "exact", 4: "Gather"},
        {1: "exact", 2: rounded, 4: "DynamicQuantizeLinear"},
        {1: rounded, 2: "vectors", 4: "DequantizeLinear"},
    ]
    weights = {1: list(table.shape), 2: _FLOAT, 8: "table", 9: table.tobytes()}
    tokens, vectors = _tensor("input_ids", _INT64), _tensor("vectors", _FLOAT)
    graph = {1: nodes, 2: "tiny", 5: weights, 11: tokens, 12: vectors}
    return _message({1: 8, 7: graph, 8: {2: 13}})


def _tensor(name, kind):
    return {1: name, 2: {1: {1: kind}}}


def _message(fields):
    return b"".join(_field(number, value) for number, value in fields.items())


def _field(number, value):
    match value:
        case list():
            return b"".join(_field(number, each) for each in value)
        case int():
            return _varint(number << 3) + _varint(value)
        case dict():
            value = _message(value)
        case str():
            value = value.encode()
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
