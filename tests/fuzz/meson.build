images_dep = declare_dependency(
  compile_args: '-DIMAGES_FOLDER="@0@"'.format(meson.project_source_root() / 'tests/data/files'),
  dependencies: dependency('libarchive'))

# Name, dependencies, runs in the test (about 2 s), and any sources besides fuzz_NAME.c.
fuzz_targets = [
  ['text', [plan_dep, export_dep], 50000],
  ['control', [plan_dep, export_dep], 2000, stats_files],
  ['admin', admin_dep, 20000],
  ['table', plan_dep, 30000],
  ['files', [files_dep, images_dep], 600],
  ['nbd', [export_dep, memory_device_dep], 3000],
  ['vdo', workload_dep, 120],
  ['vdo-index', small_volume_dep, 300],
  ['thin', small_pool_dep, 400],
  ['cache', target_dep, 1000],
  ['integrity', target_dep, 600],
  ['verity', [verity_dep, memory_device_dep], 500],
  ['luks', plan_dep, 500],
  ['bitlk', plan_dep, 2000],
  ['fvault2', plan_dep, 2000],
  ['tcrypt', plan_dep, 2000],
  ['partition', plan_dep, 300],
  ['discoverable', plan_dep, 300],
  ['raid', small_array_dep, 1000],
  ['lvm', plan_dep, 3000],
  ['exceptions', plan_dep, 3000],
  ['probe', plan_dep, 500],
  ['avb', plan_dep, 1000],
  ['sparse', plan_dep, 2000],
  ['super', plan_dep, 2000],
  ['container', plan_dep, 3000],
]
if optional['vhost-user'].found()
  fuzz_targets += [['vhost-user', export_dep, 3000]]
endif

fuzz_dep = declare_dependency(
  link_with: static_library('fuzz', 'disk.c', 'fuzz.c', get_option('fuzz') ? [] : 'replay.c',
                            dependencies: block_dep),
  link_args: get_option('fuzz') ? '-fsanitize=fuzzer' : [],
  dependencies: block_dep)

fuzzers = []
foreach row : fuzz_targets
  fuzzer = executable('fuzz-' + row[0], 'fuzz_' + row[0].underscorify() + '.c', row.get(3, []),
                      dependencies: [fuzz_dep, row[1]])
  fuzzers += fuzzer
  test('fuzz-' + row[0], find_program('run'), suite: 'fuzz', timeout: 120,
       args: [fuzzer, '', '-seed=1', '-runs=@0@'.format(row[2])])
endforeach
alias_target('fuzzers', fuzzers)
