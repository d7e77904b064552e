format_files += files('offset.c', 'partition.c', 'table.c')
