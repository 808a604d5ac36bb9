"""The CPU engine: convolutions as 16-bit integer dot products, compiled by Numba for this CPU.

Every row of both matrices is scaled before it is rounded, so that the longer of its two halves has the length 32,000.
Each value then fits in 16 bits, and by the Cauchy-Schwarz inequality each sum in 32. Nothing needs calibrating, and a
value keeps about as many digits as in fp16.
"""
