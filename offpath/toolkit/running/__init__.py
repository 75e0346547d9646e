"""Running a tool's code, with its hooks and lifespans."""
