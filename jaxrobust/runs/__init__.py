"""Chunking, resuming, sharing among hosts and result files, written once for every job."""
