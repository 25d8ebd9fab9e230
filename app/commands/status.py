"""The exit statuses."""

DONE, INVALID, BAD_INPUT, BROKE, INTERRUPTED = 0, 1, 2, 3, 130
