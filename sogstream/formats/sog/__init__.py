"""SOG bundles and folders, streamed SOG and LCC2.

These read as the clean file:

- A ZIP with data descriptors, deflated members, ZIP64, a comment, invalid dates, a top folder or
  `__MACOSX` entries.
- JSON with a byte order mark, CRLF, or a count written `1000.0`; `./name` or `images/name` in
  `files`. A URL there is the file of that name beside the JSON.
- RGB beside RGBA images, images of different sizes and formats, and labels about four times too
  large (gsbox).
- No `shN.bands` or `shN.count`, or 0: they follow from the centroid image's size. If both are
  stated, that image may have any width, and entry `n` is the K texels from texel `n K`
  (3dgsconverter, gsbox).
- Version 1 with `shN.mins` and `maxs` as lists of one number (ffsplat), and `"antialias": true` in
  place of the model (GaussForge).

These are read, with a note in `validate`:

- A lossy image, other than the centres' high bytes and the labels.
- A `null` for `codebook[0]`, which becomes `c[1] + (c[1] - c[255]) / 255`, with the last number for
  a missing `c[255]`. Other null or missing entries are NaN (3dgsconverter, GaussForge).
- A centroid image 64 entries wide with fewer than `shN.count` entries. The rest are `codebook[0]`.

These are refused:

- An HTML page (a one-file viewer holds its scene as base64), a Git LFS pointer or a `.ksplat`.
- An unknown version or model; a count below 1; a missing section or `files`; a range that is not
  finite; a codebook with over 256 entries or an infinite one. A codebook that is all `null` (flat
  splats from splat-transform before 3.1.3) fails only its own field.
- Blind fields past four bytes, of an unknown type, or two of one name.
- A path that is absolute or leaves the scene's folder; in a JSON that came over HTTP, a URL outside
  its own folder; two URLs with one file name.
- An image with fewer texels than splats or more than `5 count + 65536`, not of 8 bits a channel,
  truncated or animated; outside a bundle, a WebP that ends in 4,096 zeros, as an unfinished
  download does.
- A centroid image of any other shape; `sh_bands=0` converts the rest of the scene.
- Lossy high bytes or labels, where an error of one gives an arbitrary value, and high bytes of over
  1,024 splats that fill a PNG's palette, unless `Limits.lossy` is set.
- A ZIP member that is missing, truncated, encrypted, repeated, neither stored nor deflated, or
  fails its CRC; a ZIP of two scenes, of which `zip://` can choose one.
- A level whose parts' counts disagree with the tree or `counts`, or that differ in model or in a
  blind field's type.
"""
