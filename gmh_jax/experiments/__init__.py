"""The experiments of the GMH and MultiHop papers, as `launch/reproduce.py` runs them."""
