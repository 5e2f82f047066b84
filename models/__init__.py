"""A gallery of runnable models. Each file holds one, as a function of the file's name."""
