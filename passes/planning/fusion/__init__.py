"""Fusion: `matching`, `vertical` and `horizontal` group ops, and `outline` wraps the groups."""
