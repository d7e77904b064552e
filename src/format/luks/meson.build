format_files += files(
  'header.c', 'kdf.c', 'keyslot.c', 'layout.c', 'luks.c', 'luks1.c', 'metadata.c', 'report.c',
  'segment.c', 'settings.c', 'unlock.c', 'validate.c')
format_deps += [dependency('libargon2'), cc.find_library('resolv')] # The latter has Base64.
