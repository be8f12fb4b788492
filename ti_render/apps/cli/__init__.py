"""The `ti-render` command, which translates arguments into calls of the public API."""
