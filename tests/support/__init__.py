"""Scene builders, independent decoders and servers for the tests. None imports sogstream."""
