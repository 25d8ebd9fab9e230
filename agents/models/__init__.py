"""Reaching language models: endpoints, retries, the cost cap, and the one path that every call takes."""
