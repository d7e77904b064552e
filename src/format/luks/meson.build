format_files += files(
  'calibrate.c', 'header.c', 'kdf.c', 'keyslot.c', 'layout.c', 'luks.c', 'luks1.c', 'metadata.c',
  'report.c', 'segment.c', 'settings.c', 'unlock.c', 'validate.c')
format_files += files(
  'access.c', 'ask.c', 'backup.c', 'edit.c', 'integrity.c', 'keys.c', 'plugin.c', 'restore.c',
  'token.c')
format_deps += cc.find_library('resolv') # It has Base64.
format_files += files(
  'reencryption/begin.c', 'reencryption/converter.c', 'reencryption/encrypt.c',
  'reencryption/job.c', 'reencryption/keys.c', 'reencryption/record.c', 'reencryption/rewrite.c',
  'reencryption/contents.c', 'reencryption/staged.c', 'reencryption/state.c',
  'reencryption/view.c')
