"""The events that came before a query."""
