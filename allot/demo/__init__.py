"""`allot demo`: Allot at work on real servers, scene by scene."""
