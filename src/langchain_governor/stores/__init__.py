"""The recorder's back ends."""
