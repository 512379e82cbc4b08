"""Running a command and keeping its result: settings, rows, resuming, processes and files."""
