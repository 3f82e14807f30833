"""Reading a user's labelled images, in whatever layout, into one checked `Data`."""
