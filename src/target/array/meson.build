target_files += files('array.c', 'compare.c', 'crew.c', 'extent.c', 'intent.c', 'read.c', 'shape.c',
                      'write.c')
