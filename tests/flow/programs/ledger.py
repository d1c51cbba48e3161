"""Running balances of the payments in payments-*.jsonl, to every kind of local sink."""

import os
import time

from rainband import Flow
from rainband.connectors import read_jsonl, write_csv, write_jsonl, write_sqlite

PAUSE_SECS = float(os.environ.get("PAUSE_SECS", 0))


def pay(balance, payment):
    if payment["id"] % 20 == 0:
        time.sleep(PAUSE_SECS)
    balance = (balance or 0) + payment["amount"]
    return balance, {"id": payment["id"], "balance": balance}


flow = Flow("ledger")
payments = flow.read(read_jsonl("payments-*.jsonl", follow="FOLLOW" in os.environ))
accounts = payments.key_by(lambda payment: payment["account"])
balances = accounts.stateful_map(pay, name="balances")
balances.write(write_jsonl("balances.jsonl"))
balances.write(write_sqlite("ledger.db", "balances"))
counts = accounts.count()
counts.write(write_csv("counts.csv"))
if "FOLLOW" in os.environ:
    counts.expose("payments")

if __name__ == "__main__":
    flow.run(state="state", workers=2)
