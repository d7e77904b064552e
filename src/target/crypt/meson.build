target_files += files('crypt.c', 'line.c')
