"""Orders for the ops of a block, the timeline that they give, and pipeline stages."""
