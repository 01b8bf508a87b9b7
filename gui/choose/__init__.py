"""The page that charts the files and recommends one."""
