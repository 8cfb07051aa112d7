"""Costs, fusion, memory planning and scheduling."""
