"""The trusted side of a sandboxed process: starting it, talking to it and enforcing its limits."""
