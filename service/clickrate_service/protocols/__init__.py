"""What the bytes of a request and its reply mean. Each protocol subclasses the engine's ScoringRequest."""
