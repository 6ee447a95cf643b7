"""Statistical algorithms on arrays, independent of any model or file format."""
