"""Orders and shades the filled faces of a drawing."""
