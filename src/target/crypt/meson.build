target_files += files('authenticated.c', 'crypt.c', 'line.c')
