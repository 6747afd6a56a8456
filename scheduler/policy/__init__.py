"""The rules of scheduling, each with one home: order, quotas, eviction, filters and scorers."""
