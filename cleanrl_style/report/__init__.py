"""From run folders to tables, figures and a page, without torch. Start at `command.main`."""
