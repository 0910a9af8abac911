"""Whole training steps, timed beside PyTorch's. Run these from the repository's root:

``python -m benchmarks.step``
    The standard workloads, against each form of PyTorch.
``python -m benchmarks.sweep``
    One LSTM layer over a grid of hidden sizes and batches.
``python -m benchmarks.cells``
    Cells that are written as equations, against a compiled loop in PyTorch.
``python -m benchmarks.modules``
    pyquagga.torch.LSTM beside nn.LSTM, in an eager PyTorch program and in CUDA graphs.
``python -m benchmarks.streams``
    One frame of a stream, beside nn.LSTM.
``python -m benchmarks.tilings``
    Every way to run a recurrence, and the planner's estimates fitted to that.
``python -m benchmarks.end_to_end TEXT``
    The command line's training beside its bare step.
``python -m benchmarks.fitting``
    `Network.fit` on sentences of different lengths, beside its bare step.
``python -m benchmarks.start_up``
    The time from the start of a process to its first step.
``python -m benchmarks.blocks``
    Single blocks on large inputs, beside PyTorch and the CPU backend.
``python -m benchmarks.reading``
    The time and host memory that a corpus of 100 MB and one of 1 GB cost before the first step.
``python -m benchmarks.kernels WORKLOAD``
    Where pyquagga's step spends its time, by kernel.
``python -m benchmarks.arrays``
    Array expressions, as shares of a copy's bandwidth.
``python -m benchmarks.products``
    Float32 matrix products and their errors, beside PyTorch's.
``python -m benchmarks.chart STEP_JSON SWEEP_JSON --out FILE.svg``
    The figures of the first two, as a picture.

A new size is a line in `workloads.WORKLOADS`. A new kind of model is a class there, and a function
that builds it in each of `ours` and `peer`.
"""
