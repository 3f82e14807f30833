"""From a user's folder of labelled images to a checked `Data`. Nothing here knows a config."""
