"""What crosses the sandbox's boundary, as bytes. Both sides use these files."""
