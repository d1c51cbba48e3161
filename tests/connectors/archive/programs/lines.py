import time

from rainband import Flow
from rainband.connectors import read_archive, read_jsonl, write_archive, write_jsonl


def slowly(rows):
    time.sleep(0.01)
    return rows


flow = Flow("lines")
rows = flow.read(read_archive("history", then=read_jsonl("input-*.jsonl")))
rows.write(write_archive("history", file_every="100ms"))
rows.map_batch(slowly).write(write_jsonl("output.jsonl"))
