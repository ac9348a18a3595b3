"""Feed arrays in the shapes and domains of gsplat's rasterizer to a training loop.

With PyTorch, `torch.from_numpy` takes each without a copy. To need only NumPy, this loop renders
nothing: it fits colour to position, in shuffled batches.

python examples/training_loop.py [SOURCE]
"""

import sys
from pathlib import Path

import numpy as np

import sogstream

DEMO = Path(__file__).resolve().parents[1] / "assets/demo.sog"
BATCH = 4096

scene = sogstream.open(sys.argv[1] if len(sys.argv) > 1 else DEMO)
splats = scene.select(["means", "quats", "scales", "opacities", "colors"])
for name in splats.fields:
    print(f"{name:<10} {splats[name].dtype} {splats[name].shape}")

low, high = np.array(scene.info.bounds)
weights = np.zeros((4, 3))
shuffling = np.random.default_rng(0)
for epoch in range(3):
    loss = 0.0
    order = shuffling.permutation(len(splats))
    for start in range(0, len(order), BATCH):
        batch = splats.read(rows=order[start : start + BATCH])  # the cache keeps the images
        places = (2 * batch["means"] - low - high) / (high - low).max()
        inputs = np.column_stack([places, np.ones(len(places))])
        errors = inputs @ weights - batch["colors"]
        weighted = errors * batch["opacities"][:, None]
        weights -= 0.1 * inputs.T @ weighted / len(inputs)
        loss += (weighted * errors).sum() / len(splats)
    print(f"epoch {epoch}: loss {loss:.4f}")
