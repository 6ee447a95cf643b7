"""The arrays that BLNR is conditional on: the mixed-model design and the block statistics."""
