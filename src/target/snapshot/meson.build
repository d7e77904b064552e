target_files += files('changes.c', 'exceptions.c', 'instant.c', 'scratch.c', 'snapshot.c')
