"""The engines that run a topology: embedded (`local`), on Storm, and on Storm inside YARN.

An engine moves frames (batches of tuples) between tasks, reports acks and failures, and sends
ticks. What a task does with them is in `rainband.core.runtime`.
"""
