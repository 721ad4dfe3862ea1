"""One small protocol over model providers."""
