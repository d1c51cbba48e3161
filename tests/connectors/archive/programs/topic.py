import os
import time

from rainband import Flow
from rainband.connectors import read_archive, read_kafka, write_archive, write_jsonl

ARCHIVE = os.environ["ARCHIVE"]


def slowly(rows):
    time.sleep(float(os.environ.get("PAUSE_SECS", 0)))
    return rows


flow = Flow("topic")
live = read_kafka(os.environ["RAINBAND_KAFKA"], os.environ["TOPIC"])
rows = flow.read(read_archive(ARCHIVE, then=live))
rows.write(write_archive(ARCHIVE, file_every="1s"))
rows.map_batch(slowly).write(write_jsonl("output.jsonl"))
