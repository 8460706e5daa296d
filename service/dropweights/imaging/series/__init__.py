"""Series and volumes: finding them, putting their slices in order, and reading them."""
