"""The recorder and what it reports."""
