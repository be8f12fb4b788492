"""The viewer, video, batches and the command line."""
