"""Reads tables of names from delimited text, workbooks, JSON Lines, Parquet, RDF and data frames."""
