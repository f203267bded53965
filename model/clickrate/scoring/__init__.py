"""Raw impressions to click probabilities. No torch, but for the TorchScript backend."""
