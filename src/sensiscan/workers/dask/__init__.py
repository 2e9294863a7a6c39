"""Runs tasks on the workers of a Dask cluster. This is the only package that imports Dask.

A Dask worker is called a node here, because it supervises several of our worker processes.
"""
