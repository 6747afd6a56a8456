"""`allot demo`: a walkthrough of Allot on real servers."""
