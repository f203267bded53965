"""Logs that are put together from several: impressions with their clicks, and with side tables."""
