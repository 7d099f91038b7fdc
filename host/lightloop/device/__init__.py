"""The seam between learning rules and whatever runs them: three operations on arrays."""
