"""Queries to a trained model.

`Reasoner` takes and returns names. It encodes its arguments with `queries`, and decodes the id-level `records` into the
JSON `results` with `decoding`. The modules between those two steps work on ids.
"""
