"""The detector's first part: from text to terms."""
