"""How a scene stands: which axis is up, and where the floor is."""
