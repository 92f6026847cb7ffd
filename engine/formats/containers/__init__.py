"""Opens zips, tars, compressed streams and folders as sets of named members."""
