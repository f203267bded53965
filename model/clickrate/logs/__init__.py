"""Click logs in, Arrow tables out. Settles a file's dialect, never what a value means."""
