"""Pictures of scenes: a camera makes footprints of splats, and a canvas blends the footprints.

The rules are the PlayCanvas engine's defaults:

- Splats are sorted by the depth of their centres, and end at `sqrt(8)` standard deviations. An
  alpha under 1/255 is none.
- Each is blurred by 0.3 square pixels; in the model `antialiased`, by 0.1 with its opacity
  compensated. `2dgs` splats are flat Gaussians.
- An opacity above 1 gives a plateau. Colours use all bands of harmonics, and are clipped at white
  after each splat.
- A radius is capped at 1,024 pixels. In perspective it is also capped at the picture's shorter
  side, but orthographic pictures must join as tiles.
"""
