"""Nodes and runs as terminal text, notebook HTML and exported folders."""
