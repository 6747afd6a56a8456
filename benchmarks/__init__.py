"""End-to-end measurements of Allot and its peers. docs/performance.md gives the method."""
