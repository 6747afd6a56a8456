"""Nomad and Kubernetes, placing the same work on fake nodes."""
