"""A report as tables, as JSON and as a page."""
