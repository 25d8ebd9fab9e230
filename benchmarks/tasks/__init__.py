"""The built-in tasks. They use nothing that a task of yours cannot."""
