target_files += files('changes.c', 'exceptions.c', 'scratch.c', 'snapshot.c')
