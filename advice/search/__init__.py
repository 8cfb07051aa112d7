"""Would another annotation be better? Edits, trials with the predictor, and searches over them."""
