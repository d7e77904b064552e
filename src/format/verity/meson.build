format_files += files('area.c', 'create.c', 'disk_seal.c', 'pairs.c', 'partitions.c', 'root_hash.c',
                      'settings.c', 'signature_record.c', 'signed_root.c', 'verity.c')
if optional['tls'].found()
  format_files += files('signature.c', 'signing_key.c')
  format_deps += optional['tls'].partial_dependency(compile_args: true, includes: true)
endif
