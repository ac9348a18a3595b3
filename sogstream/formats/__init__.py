"""The kinds of file: recognising, opening and writing each. `table` lists them."""
