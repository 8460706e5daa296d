"""The test for shift on a live engine, and what it remembers."""
