"""Admission, deadlines, routing, batching and counting, for any protocol over any transport."""
