"""Growing and shrinking instance groups to fit their jobs."""
