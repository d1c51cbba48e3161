"""Runs a flow's plan as one spout, the coordinator, and one bolt for each stage.

A record passes through five modules on its way from source to sink:

1. `source_reader` takes chunks from the sources, through `fetchers`, and fills a batch.
2. `coordinator` sends the batch to one task of the first stage. The stage's other tasks hear of it
   only if it is a checkpoint.
3. `stage` runs the operators. A task waits for its part of the batch from every upstream task,
   processes the batch, and emits its own parts, anchored to those it received.
4. `output`, the last stage, writes the sinks' rows to the store.
5. `committer` gives those rows to the sink once their checkpoint is committed.

Some batches are checkpoints: each task then also writes its changed state, under the batch's
number. The ack of that batch tells the coordinator that every task has done so, and the
coordinator commits the checkpoint with one write.

After any failure the coordinator begins a new epoch. That fences off the old epoch's writes, and
every task returns to the last commit.
"""
