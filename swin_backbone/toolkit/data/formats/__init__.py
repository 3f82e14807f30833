"""One module for each format of labels. Each gives `Data`, and opens no image."""
