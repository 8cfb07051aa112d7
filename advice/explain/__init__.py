"""Answering why a value, a parameter or a line of Python is sharded as it is."""
