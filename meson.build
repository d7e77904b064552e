project('lamina', 'c',
  version: '0.2.0',
  license: 'GPL-2.0-or-later',
  meson_version: '>= 0.61',
  default_options: ['c_std=c17', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
assert(cc.sizeof('void *') == 8 and cc.get_define('__GLIBC__', prefix: '#include <limits.h>') != '',
  'Lamina needs a 64-bit system with glibc')

# Assertions stay on in every build: stopping is better than writing a wrong byte.
add_project_arguments('-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', language: 'c')
add_project_arguments(cc.get_supported_arguments(
  '-Wconversion', '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2',
  '-Wundef', '-Wvla', '-Wpointer-arith', '-Wwrite-strings', '-Wimplicit-fallthrough',
  '-Wno-unused-parameter', '-fstack-protector-strong'), language: 'c')

if get_option('fuzz')
  assert(cc.get_id() == 'clang' and get_option('tests'), '-Dfuzz=true needs CC=clang and -Dtests=true')
  add_project_arguments('-fsanitize=fuzzer-no-link',
    '-fsanitize-coverage-ignorelist=' + meson.current_source_dir() / 'tests/fuzz/uninstrumented.txt',
    language: 'c')
  add_project_arguments(
    '-fsanitize-ignorelist=' + meson.current_source_dir() / 'tests/unsanitized.txt', language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

# Parts that can be left out. Each is an option, and a HAVE_NAME macro that is 0 or 1.
optional = {
  'fuse': dependency('fuse3', version: '>= 3.7', required: get_option('fuse')),
  'tls': dependency('gnutls', version: '>= 3.6.3', required: get_option('tls')),
  'ublk': dependency('liburing', version: '>= 2.3',
                     required: get_option('ublk').require(cc.has_header('linux/ublk_cmd.h'),
                       error_message: 'it needs the headers of Linux 6.1')),
  'vhost-user': (cc.has_header('linux/virtio_blk.h', required: get_option('vhost-user'))
                 ? declare_dependency() : dependency('', required: false)),
  'nbd-store': dependency('libnbd', version: '>= 1.4', required: get_option('nbd-store')),
  'rbd-store': cc.find_library('rbd', has_headers: 'rbd/librbd.h', required: get_option('rbd-store')),
}
foreach name, found : optional
  add_project_arguments('-DHAVE_@0@=@1@'.format(name.to_upper().underscorify(), found.found().to_int()),
                        language: 'c')
endforeach

fs = import('fs')
includes = include_directories('include', 'src')

# In the order of their dependencies. Each folder declares NAME_dep.
subdir('src/util')
subdir('src/work')
subdir('src/crypto')
subdir('src/stats')
subdir('src/block')
subdir('src/store')
subdir('src/target')
subdir('src/export')
subdir('src/graph')
subdir('src/keys')
subdir('src/format')
subdir('src/files')
subdir('src/admin')
subdir('src/plan')
subdir('src/library')
subdir('src/doctor')
subdir('src/cli')

# Here, so that it lands at the top of the build folder.
lamina_needs = [curses_dep, seccomp_dep, doctor_dep, export_dep, library_dep]
lamina = executable('lamina', cli_files,
  c_args: '-DLAMINA_VERSION="@0@"'.format(meson.project_version()),
  dependencies: lamina_needs,
  install: true)

subdir('man')
subdir('packaging')
subdir('python')

if get_option('tests')
  subdir('tests/unit')
  subdir('tests/fuzz')
  subdir('tests/sweep')
endif
if get_option('benchmarks')
  subdir('bench')
endif
