"""Code that runs in the sandbox, beside the candidate."""
