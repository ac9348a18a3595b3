"""What sogstream writes, rendered by real viewers: `nox -s viewer`."""
