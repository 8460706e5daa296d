"""The HTTP and JSON transport."""
