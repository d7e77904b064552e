format_files += files('assembly.c', 'cycle.c', 'guard.c', 'journal.c', 'md.c',
                      'nodes.c', 'superblock.c')
