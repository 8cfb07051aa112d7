"""The IR, and the vocabulary that ops are defined in."""
