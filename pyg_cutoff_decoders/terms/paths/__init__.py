"""The term that counts the short paths between two nodes."""
