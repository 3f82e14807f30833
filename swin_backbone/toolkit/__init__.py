"""What is not Swin: data, runs, prediction, export, installation and the benchmark."""
