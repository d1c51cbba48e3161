"""From Kafka to Redis, HDFS and the dashboard. docs/history.md has the commands."""
