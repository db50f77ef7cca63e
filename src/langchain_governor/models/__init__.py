"""Model ids, prices, profiles and policies."""
