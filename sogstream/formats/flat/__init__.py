"""What PLY, SPZ and .splat share: one file of flat arrays, with a record for each splat.

Each of these formats describes a file as a FlatFile, which says where the arrays are and gives a
recipe for each field. This package makes a scene of that.
"""
