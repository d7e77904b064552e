subdir('memory')

# The simulator compiles the first group again, over its own version of the second.
work_core_files = work_memory_files + files(
  'backlog.c', 'cgroup.c', 'counts.c', 'delays.c', 'flush.c', 'guard.c', 'helpers.c', 'idle.c',
  'item.c', 'branch.c', 'loop.c', 'queue.c', 'quota.c', 'runner.c', 'scheduler.c', 'thread.c',
  'timer_heap.c', 'topology.c', 'worker.c')
work_system_files = files('os.c', 'poller.c', 'poller_epoll.c', 'poller_uring.c')

hwloc_dep = dependency('hwloc', version: '>= 2.4')
work_libraries = [hwloc_dep, dependency('liburing', version: '>= 2.3'), dependency('threads')]

work_static = static_library('work', work_core_files, work_system_files,
  c_args: '-fno-semantic-interposition', include_directories: includes,
  dependencies: work_libraries, pic: true)
work_dep = declare_dependency(
  link_with: work_static, include_directories: includes, dependencies: work_libraries)

# The same objects, with only the public calls exported.
work_symbols = meson.current_source_dir() / 'lamina-work.map'
work_shared = shared_library('lamina-work',
  link_whole: work_static, dependencies: work_libraries,
  link_args: '-Wl,--version-script=' + work_symbols, link_depends: work_symbols,
  version: meson.project_version(), soversion: 0, install: true)
install_headers('../../include/lamina/work.h', subdir: 'lamina')
import('pkgconfig').generate(libraries: '-L${libdir} -llamina-work', name: 'lamina-work',
  version: meson.project_version(),
  description: 'Work queues with the Linux kernel\'s contract, for ordinary programs')

if get_option('tests') or get_option('benchmarks')
  subdir('sim')
endif

work_manual = files('../../man/lamina-work.3.scd')
scdoc = find_program('scdoc', required: get_option('tests'))
if scdoc.found()
  custom_target(input: work_manual, output: 'lamina-work.3', command: scdoc, feed: true,
                capture: true, install: true, install_dir: get_option('mandir') / 'man3')
endif
