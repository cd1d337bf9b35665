"""The statistics of each relation from which flow computes its relation weights."""
