"""A character-level nanoGPT: its text, recipe, training and sealed scoring. Importing it loads no torch."""
