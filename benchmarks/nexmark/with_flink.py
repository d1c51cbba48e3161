"""The auction queries in Flink SQL, on JSON lines. It runs in a Python that has `apache-flink`.

QUERY=hot INPUT=FOLDER OUTPUT=FOLDER python with_flink.py

The input has a folder for each table, with a file for each task.
"""

import logging
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path

TASKS = 2

_TABLES = {
    "person": "id BIGINT, name STRING, city STRING, state STRING",
    "auction": "id BIGINT, item STRING, reserve BIGINT, seller BIGINT, category BIGINT",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, note STRING",
}
_EVENT_TIME = "`at` TIMESTAMP_LTZ(3), WATERMARK FOR `at` AS `at` - INTERVAL '4' SECOND"

# `stats` is missing, since it updates its rows, and Flink's file sink can only append.
QUERIES = {
    "convert": "SELECT auction, bidder, price * 0.908e0 AS price, `at` FROM bid",
    "select": "SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0",
    "sellers": """
        SELECT name, city, state, auction.id FROM auction JOIN person ON seller = person.id
        WHERE category = 10 AND state IN ('CA', 'ID', 'OR')
    """,
    "hot": """
        SELECT auction, window_start AS `start`, COUNT(*) AS bids
        FROM HOP(TABLE bid, DESCRIPTOR(`at`), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
        GROUP BY auction, window_start, window_end
    """,
    "highest": """
        SELECT channel, window_start AS `start`, MAX(price) AS price
        FROM TUMBLE(TABLE bid, DESCRIPTOR(`at`), INTERVAL '10' SECOND)
        GROUP BY channel, window_start, window_end
    """,
    # Flink lets a session go on after a pause of exactly the gap.
    "sessions": """
        SELECT bidder, window_start AS `start`, COUNT(*) AS bids
        FROM SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(`at`), INTERVAL '9.999' SECOND)
        GROUP BY bidder, window_start, window_end
    """,
    "bidders": """
        SELECT channel, window_start AS `start`, COUNT(DISTINCT bidder) AS bidders
        FROM TUMBLE(TABLE bid, DESCRIPTOR(`at`), INTERVAL '1' MINUTE)
        GROUP BY channel, window_start, window_end
    """,
    "enrich": """
        SELECT bid.auction, price, item FROM bid JOIN auction AS opened ON bid.auction = opened.id
        WHERE category = 10 AND bid.`at`
            BETWEEN opened.`at` - INTERVAL '1' MINUTE AND opened.`at` + INTERVAL '1' MINUTE
    """,
}

_ADDRESSES = (
    "jobmanager.bind-host",
    "jobmanager.rpc.address",
    "rest.address",
    "rest.bind-address",
    "taskmanager.bind-host",
    "taskmanager.host",
)
_SETTINGS = {
    "execution.runtime-mode": "streaming",
    "execution.checkpointing.interval": "1s",
    "parallelism.default": str(TASKS),
    "pipeline.object-reuse": "true",
    "restart-strategy.type": "none",
    "table.local-time-zone": "UTC",
    **dict.fromkeys(_ADDRESSES, "127.0.0.1"),
}


def main(query: str, folder: Path, output: Path) -> None:
    # Imported here, so that the benchmark can read `QUERIES` in a Python that has no Flink.
    java = import_module("pyflink.java_gateway").get_gateway().jvm
    # This uses Java's classes, since PyFlink's wrappers would serve Python functions on every
    # network interface, whatever the settings.
    flink = java.org.apache.flink
    checkpoints = {"execution.checkpointing.dir": output.with_name("checkpoints").as_uri()}
    config = flink.configuration.Configuration()
    for key, value in (_SETTINGS | checkpoints).items():
        config.setString(key, value)
    tables = flink.table.api.TableEnvironment.create(config)
    for name, columns in _TABLES.items():
        tables.executeSql(f"CREATE TABLE {name} ({columns}, {_EVENT_TIME}) {_at(folder / name)}")
    job = tables.executeSql(f"CREATE TABLE answer {_at(output)} AS {QUERIES[query]}")
    getattr(job, "await")()

    # Java's CPU time is counted only if this process waits for it to end.
    logging.disable()  # Py4J would report the lost connection.
    with suppress(import_module("py4j.protocol").Py4JError):
        java.System.exit(0)
    os.wait()


def _at(folder: Path) -> str:
    return f"""WITH (
        'connector' = 'filesystem', 'path' = '{folder}',
        'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'
    )"""


if __name__ == "__main__":
    main(os.environ["QUERY"], Path(os.environ["INPUT"]), Path(os.environ["OUTPUT"]))
