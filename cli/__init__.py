"""The commands, and their terminal and HTML output."""
