format_files += files('device.c', 'map.c', 'sparse.c')
