"""Pictures of scenes: a camera makes footprints of splats, and a canvas blends the footprints."""
