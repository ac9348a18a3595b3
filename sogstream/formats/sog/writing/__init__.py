"""Writing SOG. Codes are kept wherever the output can use the table that they came with."""
