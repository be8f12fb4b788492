"""An interactive window that displays a scene."""
