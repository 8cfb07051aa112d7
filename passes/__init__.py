"""The pass manager, the rewrite driver and the passes."""
