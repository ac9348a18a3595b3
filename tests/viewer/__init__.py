"""What sogstream writes, rendered by the PlayCanvas engine: `nox -s viewer`."""
