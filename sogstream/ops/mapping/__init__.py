"""Maps: a grid of pixels on the ground, drawn from straight above in tiles."""
