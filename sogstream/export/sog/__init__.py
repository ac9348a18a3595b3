"""Writing SOG: bundles, folders and streamed scenes."""
