"""The model and its trainer. They run in the sandbox."""
