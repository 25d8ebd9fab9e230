"""Reading programs, edits and reviews out of models' replies."""
