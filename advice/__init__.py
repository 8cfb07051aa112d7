"""What drives the passes to answer a person."""
