"""Runs in the sandbox: `host` in the candidate's process, `learner` in one that never loads the candidate."""
