format_files += files('gpt.c', 'offset.c', 'partition.c', 'table.c', 'types.c')
