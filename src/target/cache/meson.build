target_files += files('cache.c', 'mappings.c')
