"""The PNN. Axes: B batch, F embedded fields, D embedding width, P field pairs, H first hidden width."""
