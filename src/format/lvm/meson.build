format_files += files('arrays.c', 'cache.c', 'disks.c', 'group.c', 'integrity.c', 'judge.c',
                      'label.c', 'lvm.c', 'match.c', 'nodes.c', 'report.c', 'segment.c', 'text.c',
                      'thin.c', 'vdo.c')
format_deps += dependency('zlib')
