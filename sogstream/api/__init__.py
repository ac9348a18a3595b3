"""The calls that users make on one scene. Each is thin, and imports what it needs when it runs."""
