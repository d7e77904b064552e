export_files = files(
  'fair/fair.c', 'fair/policy.c', 'flow.c', 'listener.c', 'peer.c', 'stream.c',
  'nbd/command.c', 'nbd/connection.c', 'nbd/gate.c', 'nbd/handshake.c', 'nbd/reply.c',
  'nbd/server.c', 'nbd/uri.c')
export_files += files(
  'control/bottleneck.c', 'control/interval.c', 'control/query.c', 'control/server.c',
  'control/terms.c', 'control/wire.c')
export_deps = [block_dep, crypto_dep, json_dep]

if optional['fuse'].found()
  export_files += files(
    'fuse/command.c', 'fuse/file.c', 'fuse/folder.c', 'fuse/mount.c', 'fuse/server.c')
  export_deps += optional['fuse'].partial_dependency(compile_args: true, includes: true)
endif

if optional['tls'].found()
  export_files += files('tls/gnutls.c')
  export_deps += optional['tls'].partial_dependency(compile_args: true, includes: true)
endif

if optional['ublk'].found()
  export_files += files('ublk/control.c', 'ublk/disk.c', 'ublk/queue.c', 'ublk/server.c')
  export_deps += optional['ublk']
endif

if optional['vhost-user'].found()
  export_files += files(
    'vhost/chain.c', 'vhost/channel.c', 'vhost/command.c', 'vhost/disk.c', 'vhost/inflight.c',
    'vhost/memory.c', 'vhost/queue.c', 'vhost/ring.c', 'vhost/server.c', 'vhost/session.c')
endif

export_dep = declare_dependency(
  link_with: static_library('export', export_files, dependencies: export_deps),
  dependencies: export_deps)
