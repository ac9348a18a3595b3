"""SOG bundles and folders, streamed SOG and LCC2."""
