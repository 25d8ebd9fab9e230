"""Where sandboxed processes run: on this machine, in Docker or on Ray."""
