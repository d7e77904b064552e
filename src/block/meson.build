block_dep = declare_dependency(
  link_with: static_library('block',
    'adapt.c', 'align.c', 'blocking.c', 'copy.c', 'copy_stream.c', 'depth.c',
    'device.c', 'engine.c', 'failure.c', 'fan_out.c', 'losses.c', 'meter.c', 'pass.c',
    'range_lock.c', 'readers.c', 'remap.c', 'request.c', 'salvage.c', 'split.c', 'sweep.c',
    'unreadable.c', 'valve.c', 'zeroes.c',
    'metadata/dirty.c', 'metadata/get.c', 'metadata/room.c', 'metadata/stock.c',
    'metadata/table.c',
    dependencies: [stats_dep, util_dep, work_dep]),
  dependencies: [stats_dep, util_dep, work_dep])
