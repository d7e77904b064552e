format_files += files('cascade.c', 'header.c', 'search.c', 'tcrypt.c', 'unlock.c')
