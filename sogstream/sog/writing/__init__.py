"""The way back: codes and floats to texels and tables, and those to images and JSON.

Codes are kept wherever the output can use the table that they came with.
"""
