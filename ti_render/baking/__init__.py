"""Environment capture and radiosity."""
