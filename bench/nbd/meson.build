executable('bench-nbd', 'load.c', include_directories: includes)
executable('bench-nbd-null', 'null.c', include_directories: includes)
