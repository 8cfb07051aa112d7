"""Facts about the shardings of a module, which is left unchanged: reasons and variance."""
