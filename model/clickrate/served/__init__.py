"""The served log: what was scored, and the feedback on it. Writing it needs no PyArrow, so a server can."""
