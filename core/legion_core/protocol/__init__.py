"""What crosses a boundary: messages, records, events and commands."""
