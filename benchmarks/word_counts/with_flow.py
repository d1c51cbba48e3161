"""Word count as a flow of Python functions, with its state on disk.

python -m benchmarks.word_counts.with_flow WORKERS FILE
"""

import json
import sys
import tempfile
from pathlib import Path

from rainband import Flow
from rainband.connectors import read_lines, write_jsonl

workers, path = sys.argv[1:]
out = Path(tempfile.gettempdir(), "counts.jsonl")

flow = Flow("word-count")
words = flow.read(read_lines(path)).flat_map(str.split)
words.key_by(lambda word: word).count().write(write_jsonl(out))

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        flow.run(state=state, workers=int(workers))
    rows = json.loads(f"[{','.join(out.read_text().splitlines())}]")
    print(json.dumps({row["key"]: row["value"] for row in rows}))
