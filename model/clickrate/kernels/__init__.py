"""How kernels are compiled and cached, and the operations that several of them share."""
