"""Test-time defences. Each turns a model into another."""
