"""The longer derivative and batching rules. The ops call them from their own hooks."""
