library_static = static_library('library',
  'actions.c', 'call.c', 'callback.c', 'error.c', 'files.c', 'intake.c', 'options.c', 'requests.c',
  'served.c', 'volume.c',
  dependencies: plan_dep)
library_dep = declare_dependency(link_with: library_static, dependencies: plan_dep)

# The same objects as the program's, with only the public calls exported. Its scheduler is a private
# copy, so liblamina-work can be in the same process. libgcrypt may keep pointers into it,
# so it is never unloaded.
library_symbols = meson.current_source_dir() / 'lamina.map'
library_shared = shared_library('lamina',
  link_whole: library_static, dependencies: plan_dep,
  link_args: ['-Wl,--version-script=' + library_symbols, '-Wl,-z,nodelete'],
  link_depends: library_symbols,
  version: meson.project_version(), soversion: 0, install: true)
install_headers('../../include/lamina/lamina.h', subdir: 'lamina')
import('pkgconfig').generate(libraries: '-L${libdir} -llamina', name: 'lamina',
  version: meson.project_version(),
  description: 'LUKS, dm-verity and VDO volumes, for ordinary programs')
