"""Runs a laid-out flow as one spout, the coordinator, and one bolt for each stage.

1. The coordinator reads a batch, and hands it to one task of the first stage. The others are told
   only that it has begun.
2. Every later task gets a part of every batch from each task that feeds it. When it
   has them all, it processes the batch and sends on its own parts, anchored to those.
3. On a batch that is a checkpoint, tasks also write what has changed, under the batch's number.
4. The ack of that batch tells the coordinator that all have. It commits, with one write.
5. It publishes the rows that the last stage wrote.

After any failure the coordinator begins a new attempt. That fences off the old one's writes, and
every task returns to the last commit.
"""
