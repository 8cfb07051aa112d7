"""Liveness, the memory curve, and the plan that gives every value its offset."""
