format_files += files('key.c', 'plain.c')
