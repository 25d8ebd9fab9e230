"""Checks a traced graph, and writes it as a PyTorch module. It runs in the sandbox, but never beside a candidate."""
