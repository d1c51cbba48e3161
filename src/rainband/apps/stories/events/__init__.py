"""Event detection. An event is a short-lived group of posts around bursting terms."""
