# Only their headers: the libraries are loaded on first use.
seccomp_dep = dependency('libseccomp', version: '>= 2.5').partial_dependency(includes: true)
curses_dep = dependency('ncursesw', version: '>= 6').partial_dependency(includes: true)

# The fuzzer of the control socket uses these too.
stats_files = files(
  'stats/stats_json.c', 'stats/stats_prometheus.c', 'stats/stats_text.c', 'terminal/text.c')

cli_files = stats_files + files(
  'arguments.c', 'check.c', 'command.c', 'create.c', 'doctor.c', 'help.c', 'info.c', 'interrupt.c',
  'extract.c', 'ls.c', 'main.c', 'process.c', 'read.c', 'resize.c', 'scan.c', 'table.c', 'write.c',
  'header.c', 'key.c', 'reencrypt.c',
  'serve/export_files.c', 'serve/files_server.c',
  'serve/admin.c', 'serve/backup_export.c', 'serve/call_filter.c',
  'serve/child.c', 'serve/client_option.c', 'serve/clients.c', 'serve/confine.c',
  'serve/export_fuse.c', 'serve/export_nbd.c', 'serve/export_ublk.c',
  'serve/export_vhost.c', 'serve/exports.c', 'serve/janitor.c', 'serve/notify.c', 'serve/serve.c',
  'stats/screen.c', 'stats/stats.c', 'stats/top.c',
  'terminal/document.c', 'terminal/message.c', 'terminal/progress.c', 'terminal/prompt.c')
