"""Window backends, and the compositor that fills their pixels."""
