"""`python -m gmh_jax`, which is the same program as `gmh`."""

from gmh_jax.cli.main import main

main()
