"""glTF with KHR_gaussian_splatting, and the 3D Tiles that are made of such files."""
