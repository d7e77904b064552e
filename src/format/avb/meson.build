format_files += files('avb.c', 'choice.c', 'create.c', 'digest.c', 'key.c', 'vbmeta.c')
if optional['tls'].found()
  format_files += files('pem.c')
endif
