"""Reading and writing users' tables. Cells stay as they were typed."""
