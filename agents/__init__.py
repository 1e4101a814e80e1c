"""One script per method. Run one, or copy it anywhere and edit it."""
