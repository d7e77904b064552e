target_files += files('btree.c', 'edit.c', 'format.c', 'metadata.c', 'space.c')
target_deps += dependency('libisal')
