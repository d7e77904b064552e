# A row has a file or a folder, and then each NAME for which that defines a NAME_target. A folder's
# meson.build adds to target_files and target_deps.
target_rows = [
  ['linear.c', 'linear'],
  ['striped.c', 'striped'],
  ['unstriped.c', 'unstriped'],
  ['blank.c', 'zero', 'error'],
  ['reserved.c'],
  ['fence.c'],
  ['delay.c', 'delay'],
  ['array'],
  ['raid', 'raid'],
  ['mirror.c', 'mirror'],
  ['crypt', 'crypt'],
  ['integrity', 'integrity'],
  ['verity', 'verity'],
  ['vdo', 'vdo'],
  ['persistent'],
  ['thin', 'thin_pool', 'thin'],
  ['cache', 'cache'],
  ['snapshot', 'snapshot', 'snapshot_origin', 'snapshot_merge'],
  ['writecache.c', 'writecache'],
]

target_files = files('check.c', 'fields.c')
target_deps = [block_dep, crypto_dep, json_dep]
names = ''
foreach row : target_rows
  if fs.is_dir(row[0])
    subdir(row[0])
  else
    target_files += files(row[0])
  endif
  foreach i : range(1, row.length())
    names += 'ROW(@0@)'.format(row[i])
  endforeach
endforeach

target_dep = declare_dependency(
  link_with: [static_library('target', target_files, dependencies: target_deps),
              static_library('targets', 'targets.c', c_args: '-DTARGETS=' + names,
                             dependencies: block_dep)],
  dependencies: target_deps)
