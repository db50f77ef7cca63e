"""The five middleware, one a file."""
