"""Specs of many jobs, and running them under one budget."""
