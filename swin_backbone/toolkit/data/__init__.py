"""A user's folder of labelled images: finding its layout, checking it, pointing a config at it."""
