"""The persistent kernels: the ways to spread a layer over a GPU, the choice among them, and launching."""
