"""Word count as a flow: `rainband run examples/flow_word_count.py --state state`.

It counts the words of the Markdown files in the current folder. Kill it, or add a file, and run it
again: every word counts once.
"""

from rainband import Flow
from rainband.connectors import read_lines, write_jsonl, write_stdout

flow = Flow("word-count")
words = flow.read(read_lines("*.md")).flat_map(str.split)
counts = words.key_by(str.lower).count()
counts.write(write_jsonl("counts.jsonl"))
counts.top(5).flat_map(list).write(write_stdout())
