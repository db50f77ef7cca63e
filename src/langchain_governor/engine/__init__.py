"""What the adapters share: metering a call, counting it and choosing its model."""
