format_files += files('metadata.c', 'super.c')
