"""The kinds of role, the built-in ones, and the team that a search makes of them."""
