store_files = files(
  'file/decompress.c', 'file/flush.c', 'file/length.c', 'file/lock.c', 'file/loop_device.c',
  'file/space.c', 'file/store.c', 'file/temporary.c', 'file/transfer.c', 'file/unpack.c',
  'output.c', 'remote.c', 'store.c')
store_deps = [block_dep, crypto_dep, dependency('liburing'), dependency('zlib')]
# Only their headers: the libraries are loaded on first use.
foreach library : [
  dependency('libarchive', version: '>= 3.4'),
  dependency('liblzma', version: '>= 5.4'),
  dependency('libzstd', version: '>= 1.4'),
]
  store_deps += library.partial_dependency(compile_args: true, includes: true)
endforeach

if optional['nbd-store'].found()
  store_files += files('nbd/qemu.c', 'nbd/sandbox.c', 'nbd/store.c', 'nbd/transmit.c', 'nbd/uri.c')
  store_deps += optional['nbd-store'].partial_dependency(compile_args: true, includes: true)
endif
if optional['rbd-store'].found()
  store_files += files('rbd/cluster.c', 'rbd/lock.c', 'rbd/manage.c', 'rbd/store.c')
endif

store_dep = declare_dependency(
  link_with: static_library('store', store_files, dependencies: store_deps),
  dependencies: [block_dep, crypto_dep])
