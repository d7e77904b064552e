format_files += files('integrity.c', 'volume.c')
