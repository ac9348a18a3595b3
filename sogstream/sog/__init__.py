"""What the bytes mean: JSON to records, images to texels, texels and tables to floats."""
