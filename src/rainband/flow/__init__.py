"""The fluent, exactly-once API. A flow compiles to spouts and bolts."""
