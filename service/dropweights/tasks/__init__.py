"""What differs between tasks: inference, the truth, and what counts as an error."""
