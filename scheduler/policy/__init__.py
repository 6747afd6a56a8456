"""The rules of scheduling: queue order, quotas, guarantees, eviction, filters and scorers."""
