"""The compiler of users' cells and formulas. It knows no device and holds no numbers.

=============  ========================================================================
`graph`        Expressions over the columns of buffers
`operations`   The elementwise operations, each with its derivative and its three forms
`language`     The values and functions that a user writes with
`trace`        Running a user's function on such values, and saying where it went wrong
`derivative`   Reverse-mode differentiation
`steps`        What a plan is made of
`split`        From a trace to the steps of the forward pass, by what depends on a state
`plan`         From those to the steps of both passes
`stages`       One time step as elementwise stages and the products between them
`ufuncs`       A stage as calls of numpy's functions
`units`        A loop as the work of one hidden unit
`cuda`         Writing source for the GPU, and the kernel of a Map
`program`      The source of a loop, for the scan and the persistent kernel
=============  ========================================================================
"""
