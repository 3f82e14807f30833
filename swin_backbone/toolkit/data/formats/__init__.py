"""One reader for each format of labels. Each returns a `Data` of its own, and opens no image."""
