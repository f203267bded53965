"""The slot that a row was shown in, as a factor apart from the network: ctr = sigmoid(logit) * factor."""
