"""The Open Inference Protocol v2, of KServe and Triton: a tensor a field."""
