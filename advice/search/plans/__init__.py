"""Finding the shardings of a whole program, and its mesh."""
