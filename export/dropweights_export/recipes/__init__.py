"""The built-in recipes, and the schema of all recipes."""
