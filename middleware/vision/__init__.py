"""Object detection for visual debate. ML libraries are imported on the first image."""
