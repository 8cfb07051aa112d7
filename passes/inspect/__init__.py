"""Analyses that answer questions about a sharded module, and leave it unchanged."""
