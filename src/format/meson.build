# A row has a file or a folder, and then each NAME for which that defines a NAME_format, in the
# order of --help. A folder's meson.build adds to format_files and format_deps.
format_rows = [
  ['probe'],
  ['partition', 'partition', 'offset'],
  ['md', 'md'],
  ['luks', 'luks'],
  ['plain', 'plain'],
  ['bitlk', 'bitlk'],
  ['fvault2', 'fvault2'],
  ['tcrypt', 'tcrypt'],
  ['integrity', 'integrity'],
  ['verity', 'verity'],
  ['avb', 'avb'],
  ['vdo', 'vdo'],
  ['lvm', 'lvm'],
  ['super', 'super'],
  ['sparse', 'sparse'],
  ['container', 'qcow2', 'vmdk', 'vhdx', 'vhd', 'vdi', 'unpack'],
]

format_files = files('keyed.c', 'setup.c')
format_deps = [graph_dep, keys_dep, dependency('uuid')]
names = ''
foreach row : format_rows
  if fs.is_dir(row[0])
    subdir(row[0])
  else
    format_files += files(row[0])
  endif
  foreach i : range(1, row.length())
    names += 'ROW(@0@)'.format(row[i])
  endforeach
endforeach

format_dep = declare_dependency(
  link_with: [static_library('format', format_files, dependencies: format_deps),
              static_library('formats', 'formats.c', c_args: '-DFORMATS=' + names,
                             dependencies: graph_dep)],
  dependencies: format_deps)
