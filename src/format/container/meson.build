format_files += files('chain.c', 'container.c', 'content_id.c', 'header.c', 'qcow2.c',
                      'vdi.c', 'vhd.c', 'vhdx.c', 'vmdk.c', 'vmdk_sparse.c')
