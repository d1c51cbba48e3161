"""What each kind of step does with a batch. Operators know nothing of frames or the store."""
