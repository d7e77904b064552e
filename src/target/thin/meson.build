target_files += files('allocator.c', 'check.c', 'map.c', 'pool.c', 'superblock.c', 'target.c',
                      'volume.c', 'writer.c')
