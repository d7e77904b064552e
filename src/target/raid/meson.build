target_files += files('legs.c', 'line.c', 'raid.c')
