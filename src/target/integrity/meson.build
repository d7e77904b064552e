target_files += files(
  'batch.c', 'device.c', 'journal.c', 'layout.c', 'line.c', 'recover.c', 'seal.c', 'writer.c')
