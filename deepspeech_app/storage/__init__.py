"""Reading and writing bytes by address: a local path, or a bucket."""
