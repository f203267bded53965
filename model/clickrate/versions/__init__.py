"""Version folders, and which of them is live. No torch, no scoring."""
