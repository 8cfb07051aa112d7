"""Shardy's dialect: meshes, shardings and the ops that carry them."""
