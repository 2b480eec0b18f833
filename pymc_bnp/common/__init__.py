"""Types and small tools that every layer uses."""
