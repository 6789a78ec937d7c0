"""Probes of an installed engine's own code, with a module for each engine.

An engine's module has `SERVER` and `IMPORTED` to import, `parser`, `refusal` and `REGISTRIES` to
ask, and a function for each kernel, which launches it on the inputs
that our own kernels get.
"""
