"""The steps that a node goes through. Each takes the state and the services that it needs, and returns an update."""
