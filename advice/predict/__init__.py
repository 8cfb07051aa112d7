"""What XLA will do with a program, worked out without calling it."""
