"""One small function a diagnosis."""
