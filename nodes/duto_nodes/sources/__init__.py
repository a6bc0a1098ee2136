"""Reads rows from files and from paged APIs, for the Inputs and for a medallion's Bronze."""
