"""The primitives under Matrix, once in numpy and once in CUDA. Nothing here is public.

`cpu` and `gpu` export the same functions, in files named like those of ``cuda_src``. The numpy
ones state each contract. Arguments arrive checked, broadcast and free of harmful overlap; a `beta`
of 0 means that the result's old contents are not read, so a NaN there does not survive.
"""
