"""Many conversions side by side, each with its own outcome."""
