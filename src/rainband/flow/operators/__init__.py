"""What each kind of step does with a batch. None of it knows of tasks, frames or the store."""
