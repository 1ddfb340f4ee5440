"""Reading and writing users' tables. Cells stay the text they were typed as."""
