"""Records the feeds that FEEDS names, in the file that OUT names."""

import os

from rainband import Flow
from rainband.connectors import write_jsonl
from rainband.connectors.feeds import read_feeds, record_row

flow = Flow("recorder")
events = flow.read(read_feeds(os.environ["FEEDS"].split()), name="feeds")
events.map(record_row).write(write_jsonl(os.environ["OUT"]))
