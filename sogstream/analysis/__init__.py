"""Looking at a scene: statistics, a picture, its images, and what is wrong with it."""
