"""Rewrite rules, a file per subject. Importing a file adds its rules to their sets."""
