documents = get_option('datadir') / 'doc/lamina'
install_data('../README.md', install_dir: documents)
install_subdir('../docs', install_dir: documents)

install_data('completion.bash', rename: 'lamina',
             install_dir: get_option('datadir') / 'bash-completion/completions')

# systemd looks in lib, whatever libdir is.
foreach unit, parts : {
  'lamina@.service': [import('fs').read('unprivileged.conf').strip(), 'Before=lamina-root@%i.service'],
  'lamina-root@.service': ['# It runs as root, for --ublk and --mount. Otherwise use lamina@.service.',
                           'Conflicts=lamina@%i.service'],
}
  configure_file(input: 'lamina@.service.in', output: unit,
                 configuration: {'BINDIR': get_option('prefix') / get_option('bindir'),
                                 'PRIVILEGES': parts[0], 'RIVALRY': parts[1]},
                 install_dir: 'lib/systemd/system')
endforeach
install_data('lamina.sysusers', rename: 'lamina.conf', install_dir: 'lib/sysusers.d')
