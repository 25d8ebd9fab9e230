"""One file for each command, or group of commands. `cli.py` declares their flags."""
