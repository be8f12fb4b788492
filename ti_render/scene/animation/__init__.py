"""Animation clips, keyframes and transform constraints."""
