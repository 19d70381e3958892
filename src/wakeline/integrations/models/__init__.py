"""What the provider integrations share: one wrapper for a call, and one for a stream."""
