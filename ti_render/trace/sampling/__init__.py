"""Sample generation for pixels, lenses and lights."""
