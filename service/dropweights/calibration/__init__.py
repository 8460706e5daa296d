"""From labelled images to a certified release."""
