format_files += files('create.c', 'grow.c', 'vdo.c')
