"""Finding the mistakes in a program that is valid."""
