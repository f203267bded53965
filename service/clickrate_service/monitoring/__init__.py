"""What a server says about itself: events on standard error, and counters for Prometheus."""
